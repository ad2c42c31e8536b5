//! Lists this machine's GPU adapters. Doing so loads the drivers, so it happens once, when first needed.

use std::sync::LazyLock;

use shoal_protocol::{Adapter, AdapterKind};
use wgpu::{Backends, DeviceType, Features};

/// The description and wgpu's handle of each adapter that supports immediates (push constants), in one order.
static ADAPTERS: LazyLock<(Vec<Adapter>, Vec<wgpu::Adapter>)> = LazyLock::new(|| {
    let Some(instance) = crate::instance::create() else { return Default::default() };
    let all = pollster::block_on(instance.enumerate_adapters(Backends::all()));
    let supported = all.into_iter().filter(|adapter| adapter.features().contains(Features::IMMEDIATES));
    (0..).zip(supported).map(|(index, adapter)| (describe(index, &adapter), adapter)).unzip()
});

fn describe(index: u32, adapter: &wgpu::Adapter) -> Adapter {
    let info = adapter.get_info();
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => AdapterKind::Discrete,
        DeviceType::IntegratedGpu => AdapterKind::Integrated,
        DeviceType::VirtualGpu | DeviceType::Other => AdapterKind::Other,
        DeviceType::Cpu => AdapterKind::Software,
    };
    Adapter {
        index,
        name: info.name,
        kind,
        software: kind == AdapterKind::Software,
        api: info.backend.to_str().to_owned(),
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
    }
}

/// Returns the adapters, of which there are none without a driver. The first call may take a second.
pub fn adapters() -> &'static [Adapter] {
    &ADAPTERS.0
}

/// Returns wgpu's handle for one of `adapters()`.
pub(crate) fn handle(adapter: &Adapter) -> &'static wgpu::Adapter {
    &ADAPTERS.1[adapter.index as usize]
}
