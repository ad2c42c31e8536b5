//! Lists the GPU adapters that this process may use. Doing so loads the drivers, so it happens once, when first needed.

use std::sync::LazyLock;

use shoal_protocol::{Adapter, AdapterKind, NoUsableAdapter, Preference};
use wgpu::{Backends, DeviceType, Features};

use crate::{
    instance,
    visibility::{Card, VARIABLE, granted},
};

const NVIDIA: u32 = 0x10de;

struct Adapters {
    /// wgpu's handle of each adapter that supports immediates (push constants), by its index.
    handles: Vec<wgpu::Adapter>,
    visible: Result<Vec<Adapter>, NoUsableAdapter>,
}

static ADAPTERS: LazyLock<Adapters> = LazyLock::new(|| {
    let enumerate =
        |instance: wgpu::Instance| pollster::block_on(instance.enumerate_adapters(Backends::all()));
    let mut handles = instance::create().map(enumerate).unwrap_or_default();
    handles.retain(|adapter| adapter.features().contains(Features::IMMEDIATES));
    let cards: Vec<Card> = (0..).zip(&handles).map(|(index, adapter)| describe(index, adapter)).collect();
    let visible = match std::env::var_os(VARIABLE) {
        Some(list) if !cards.is_empty() => granted(cards, &list.to_string_lossy()),
        _ => Ok(cards.into_iter().map(|card| card.adapter).collect()),
    };
    Adapters { handles, visible }
});

fn describe(index: u32, handle: &wgpu::Adapter) -> Card {
    let info = handle.get_info();
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => AdapterKind::Discrete,
        DeviceType::IntegratedGpu => AdapterKind::Integrated,
        DeviceType::VirtualGpu | DeviceType::Other => AdapterKind::Other,
        DeviceType::Cpu => AdapterKind::Software,
    };
    let adapter = Adapter {
        index,
        name: info.name,
        kind,
        software: kind == AdapterKind::Software,
        api: info.backend.to_str().to_owned(),
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
    };
    Card {
        adapter,
        is_nvidia: info.vendor == NVIDIA,
        bus_id: info.device_pci_bus_id,
        uuid: instance::uuid(handle),
    }
}

/// Returns the adapters, of which there are none without a driver. The first call may take a second.
pub fn adapters() -> &'static [Adapter] {
    ADAPTERS.visible.as_deref().unwrap_or_default()
}

/// Returns the adapters that match `preference` or, without a preference, those of the best kind.
pub fn usable_adapters(preference: Option<&Preference>) -> Result<Vec<&'static Adapter>, NoUsableAdapter> {
    Adapter::usable(ADAPTERS.visible.as_ref().map_err(Clone::clone)?, preference)
}

/// Returns wgpu's handle for one of `adapters()`.
pub(crate) fn handle(adapter: &Adapter) -> &'static wgpu::Adapter {
    &ADAPTERS.handles[adapter.index as usize]
}

/// Returns the UUID of one of `adapters()`, in hexadecimal.
pub fn uuid(adapter: &Adapter) -> Option<String> {
    instance::uuid(handle(adapter)).map(|uuid| format!("{uuid:032x}"))
}
