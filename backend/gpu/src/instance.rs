//! Connects to the GPU drivers without asking for a display, and asks Vulkan what wgpu does not report.

use wgpu::{Instance, InstanceFlags};

/// Returns wgpu's instance, or `None` where there is no Vulkan driver.
///
/// `Instance::new` always enables Vulkan's window extensions, and none of its options turns them off. Mesa
/// then connects to Wayland and X11 to learn which GPU drives the screen, and their libraries print errors on
/// a machine that has neither. Only wgpu's unsafe hardware layer can leave the extensions out.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only wgpu's hardware layer lets a program choose Vulkan's extensions")]
pub fn create() -> Option<Instance> {
    use wgpu::hal::{self, vulkan};

    const WINDOW_EXTENSIONS: [&std::ffi::CStr; 3] =
        [c"VK_KHR_wayland_surface", c"VK_KHR_xcb_surface", c"VK_KHR_xlib_surface"];

    let descriptor = hal::InstanceDescriptor {
        name: "shoal",
        flags: InstanceFlags::empty(),
        memory_budget_thresholds: Default::default(),
        backend_options: Default::default(),
        telemetry: None,
        display: None,
    };
    let without_windows = Box::new(|request: vulkan::CreateInstanceCallbackArgs| {
        request.extensions.retain(|name| !WINDOW_EXTENSIONS.contains(name));
    });
    // SAFETY: wgpu asks a callback to remove no extension, since it may rely on them. It does not rely on
    // these: it drops them itself where a driver lacks them, and uses them only to make a surface, which
    // Shoal never does.
    let instance =
        unsafe { vulkan::Instance::init_with_callback(&descriptor, Some(without_windows)) }.ok()?;
    // SAFETY: The instance has just been made, and nothing else holds it.
    Some(unsafe { Instance::from_hal::<hal::api::Vulkan>(instance) })
}

/// Returns wgpu's instance. Other systems have no Wayland or X11 to avoid, so the safe constructor serves.
#[cfg(not(target_os = "linux"))]
pub fn create() -> Option<Instance> {
    Some(Instance::new(wgpu::InstanceDescriptor {
        backends: wgpu::Backends::VULKAN | wgpu::Backends::METAL,
        flags: InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    }))
}

/// Returns the UUID by which CUDA knows this card too.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "wgpu does not report a device's UUID")]
pub fn uuid(adapter: &wgpu::Adapter) -> Option<u128> {
    use ash::vk;

    // SAFETY: The handle is only read, while the adapter is alive.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = adapter.shared_instance();
    if instance.instance_api_version() < vk::API_VERSION_1_1 {
        return None;
    }
    let mut ids = vk::PhysicalDeviceIDProperties::default();
    let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
    // SAFETY: The device belongs to this instance, which has the function since Vulkan 1.1.
    unsafe {
        instance
            .raw_instance()
            .get_physical_device_properties2(adapter.raw_physical_device(), &mut properties)
    };
    Some(u128::from_be_bytes(ids.device_uuid))
}

#[cfg(not(target_os = "linux"))]
pub fn uuid(_: &wgpu::Adapter) -> Option<u128> {
    None
}
