//! A memory map that survives the truncation of its file.
//!
//! Reading a page past a mapped file's end raises SIGBUS, which would end a server with all of its runs. A
//! signal handler replaces such a map with zeros, and readers check afterwards whether what they read came
//! from the file.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    fs::File,
    io,
    ops::Deref,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use memmap2::Mmap;

/// The address range of every open map. A signal handler cannot take a lock, so this is a table of a fixed
/// size.
static OPEN_MAPS: [MapSlot; 16_384] =
    [const { MapSlot { start: AtomicUsize::new(0), length: AtomicUsize::new(0) } }; _];
static PREVIOUS_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

/// One entry of `OPEN_MAPS`. It is free while `start` is 0, and covers no address while `length` is 0.
struct MapSlot {
    start: AtomicUsize,
    length: AtomicUsize,
}

/// A read-only map of a whole file, which turns to zeros if the file is truncated.
pub struct GuardedMap {
    map: Mmap,
    slot: &'static MapSlot,
    /// The file's last bytes when it was mapped, which `is_intact` compares.
    last_bytes: Option<[u8; 8]>,
}

impl GuardedMap {
    pub fn new(file: &File) -> io::Result<Self> {
        PREVIOUS_HANDLER.get_or_init(install_handler);
        // SAFETY: Shoal never writes a data set again. If something else cuts it short, its bytes turn to
        // zeros under their readers, who index with checks and then discard what they read.
        let map = unsafe { Mmap::map(file) }?;
        let claim =
            |slot: &&MapSlot| slot.start.compare_exchange(0, map.as_ptr().addr(), SeqCst, SeqCst).is_ok();
        let slot = OPEN_MAPS.iter().find(claim);
        let slot =
            slot.ok_or_else(|| io::Error::other(format!("{} data sets are open already", OPEN_MAPS.len())))?;
        slot.length.store(map.len(), SeqCst);
        Ok(Self { last_bytes: last_bytes(&map), map, slot })
    }

    /// Returns false once the file has been truncated, provided that it did not end in eight zeros. Call it
    /// after reading.
    pub fn is_intact(&self) -> bool {
        last_bytes(&self.map) == self.last_bytes
    }
}

fn last_bytes(map: &Mmap) -> Option<[u8; 8]> {
    // SAFETY: The pointer comes from a reference. The read is volatile because the bytes may have changed.
    map.last_chunk().map(|bytes| unsafe { ptr::read_volatile(bytes) })
}

impl Deref for GuardedMap {
    type Target = Mmap;

    fn deref(&self) -> &Mmap {
        &self.map
    }
}

impl Drop for GuardedMap {
    fn drop(&mut self) {
        self.slot.length.store(0, SeqCst);
        self.slot.start.store(0, SeqCst);
    }
}

/// Installs the SIGBUS handler, and returns the one that it replaces.
fn install_handler() -> libc::sigaction {
    // SAFETY: A sigaction of zeros is valid, and the handler has the signature that SA_SIGINFO calls for.
    unsafe {
        let mut handler: libc::sigaction = std::mem::zeroed();
        let mut previous = handler;
        handler.sa_sigaction = on_bus_error as *const () as usize;
        handler.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &handler, &mut previous);
        previous
    }
}

/// Maps zeros over the guarded map that faulted, or else restores the previous handler. The faulting
/// instruction runs again when this returns.
extern "C" fn on_bus_error(_: c_int, signal: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: The system passes a valid description of the signal.
    let address = unsafe { (*signal).si_addr() }.addr();
    for slot in &OPEN_MAPS {
        let start = slot.start.load(SeqCst);
        let length = slot.length.load(SeqCst);
        if start != 0 && (start..start + length).contains(&address) && slot.start.load(SeqCst) == start {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: These addresses are one `GuardedMap`'s, which this thread is reading and so keeps
            // alive.
            if unsafe { libc::mmap(start as *mut c_void, length, libc::PROT_READ, flags, -1, 0) }
                != libc::MAP_FAILED
            {
                return;
            }
        }
    }
    if let Some(previous) = PREVIOUS_HANDLER.get() {
        // SAFETY: This is what `sigaction` gave back. The fault is not a data set's, so that handler gets it.
        unsafe { libc::sigaction(libc::SIGBUS, previous, ptr::null_mut()) };
    }
}
