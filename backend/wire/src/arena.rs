//! Memory that a server shares with processes on its machine, in slots of one block each.

#![allow(unsafe_code)]

use std::{
    fs::{self, File},
    io,
    ops::{Deref, DerefMut},
    os::fd::AsRawFd,
    slice,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use memmap2::{MmapRaw, UncheckedAdvice};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use shoal_protocol::SharedMemory;

/// Of addresses. Only the slots that are in use take memory.
const MOST_BYTES: u64 = 1 << 40;

pub struct Arena {
    map: MmapRaw,
    slot_bytes: usize,
    /// The server has the file and its name, and a guest has neither.
    own: Option<(File, String)>,
    /// The first slot that has never been used.
    untouched: AtomicU32,
    /// Slots that were dropped. The server uses them again, and a guest hands them back.
    dropped: Mutex<Vec<u32>>,
}

#[cfg(target_os = "linux")]
fn anonymous_file(name: &str) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn anonymous_file(_: &str) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Arena {
    pub fn create(slots: u64, values: usize) -> io::Result<Arc<Self>> {
        let name = format!("shoal-{:032x}", rand::random::<u128>());
        let (file, limit) = (anonymous_file(&name)?, getrlimit(Resource::Fsize).current);
        file.set_len(
            (slots * Self::slot_bytes(values) as u64).min(limit.unwrap_or(MOST_BYTES)).min(MOST_BYTES),
        )?;
        Ok(Self::new(MmapRaw::map_raw(&file)?, values, Some((file, name))))
    }

    /// Fails unless this is the server's machine and user, and this process can see the server's.
    pub fn open(
        SharedMemory { pid, descriptor, name }: &SharedMemory,
        values: usize,
    ) -> io::Result<Arc<Self>> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        if fs::read_link(&path)?.as_os_str() != format!("/memfd:{name} (deleted)").as_str() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Self::new(MmapRaw::map_raw(&File::options().read(true).write(true).open(path)?)?, values, None))
    }

    fn new(map: MmapRaw, values: usize, own: Option<(File, String)>) -> Arc<Self> {
        let slot_bytes = Self::slot_bytes(values);
        Arc::new(Self { map, slot_bytes, own, untouched: AtomicU32::new(0), dropped: Mutex::default() })
    }

    /// Whole pages, so that a slot's memory can be given back alone.
    fn slot_bytes(values: usize) -> usize {
        (4 * values).max(1).next_multiple_of(rustix::param::page_size())
    }

    pub fn address(&self) -> Option<SharedMemory> {
        let (file, name) = self.own.as_ref()?;
        Some(SharedMemory { pid: std::process::id(), descriptor: file.as_raw_fd(), name: name.clone() })
    }

    /// A slot that nobody holds. None if there are no more.
    pub fn vacant(self: &Arc<Self>) -> Option<Slot> {
        let next = || {
            self.untouched.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |first| first.checked_add(1))
        };
        let used_before = self.dropped.lock().pop();
        self.slot(used_before.or_else(|| next().ok())?)
    }

    /// For a guest that was given this slot.
    pub fn slot(self: &Arc<Self>, index: u32) -> Option<Slot> {
        let is_inside = (index as usize) < self.map.len() / self.slot_bytes;
        is_inside.then(|| Slot { arena: self.clone(), index, comes_back: true })
    }

    pub fn take_dropped(&self) -> Vec<u32> {
        std::mem::take(&mut self.dropped.lock())
    }
}

pub struct Slot {
    arena: Arc<Arena>,
    pub index: u32,
    comes_back: bool,
}

impl Slot {
    /// It is another process's from now on.
    pub fn give_up(mut self) -> u32 {
        self.comes_back = false;
        self.index
    }

    fn start(&self) -> usize {
        self.index as usize * self.arena.slot_bytes
    }

    fn first(&self) -> *mut f32 {
        self.arena.map.as_mut_ptr().wrapping_add(self.start()).cast()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        if self.arena.own.is_some() {
            let Arena { map, slot_bytes, .. } = &*self.arena;
            // SAFETY: this zeroes the slot, which nothing in this process refers to any more.
            unsafe { map.unchecked_advise_range(UncheckedAdvice::Remove, self.start(), *slot_bytes) }.ok();
        }
        if self.comes_back {
            self.arena.dropped.lock().push(self.index);
        }
    }
}

impl Deref for Slot {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the slot is inside the mapping, which it keeps alive, and starts on a page. By the rules of
        // `lending` no other process writes it meanwhile, and any bits are an f32.
        unsafe { slice::from_raw_parts(self.first(), self.arena.slot_bytes / 4) }
    }
}

impl DerefMut for Slot {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`. A slot that may be written has one holder at a time.
        unsafe { slice::from_raw_parts_mut(self.first(), self.arena.slot_bytes / 4) }
    }
}
