//! Memory for the values that every step reads and writes.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A buffer of f32s that starts as zeros and is aligned for vectors. A large one lies in huge pages where the
/// system has them, which spreads it evenly over the L2 cache and saves misses of the TLB.
pub struct Values {
    map: MmapMut,
    start: usize,
    bytes: usize,
}

impl Values {
    /// # Panics
    ///
    /// Panics if the system has no memory for it, as any allocation does.
    pub fn zeros(len: usize) -> Self {
        let bytes = len * size_of::<f32>();
        let is_large = bytes >= HUGE_PAGE_BYTES / 2;
        let mapped = if is_large { bytes.next_multiple_of(HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES } else { bytes };
        let map = MmapMut::map_anon(mapped).expect("there is memory for a model's buffer");
        let start = if is_large { map.as_ptr().align_offset(HUGE_PAGE_BYTES) } else { 0 };
        #[cfg(target_os = "linux")]
        if is_large {
            // Ordinary pages serve as well, only slower.
            map.advise(memmap2::Advice::HugePage).ok();
        }
        Self { map, start, bytes }
    }
}

impl Deref for Values {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.map[self.start..][..self.bytes])
    }
}

impl DerefMut for Values {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.map[self.start..][..self.bytes])
    }
}

/// The f32s in one cache line.
pub const LINE_VALUES: usize = 16;

/// Asks for the cache line at this address, without waiting for it. Any address is allowed.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: A prefetch changes no memory and cannot fault. Every x86-64 CPU has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: A prefetch changes no memory and cannot fault.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Asks for every cache line of `bytes`.
#[inline]
pub fn prefetch_bytes(bytes: &[u8]) {
    bytes.iter().step_by(LINE_VALUES * size_of::<f32>()).chain(bytes.last()).for_each(|byte| prefetch(byte));
}
