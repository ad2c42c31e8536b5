//! A region of memory that one process shares with others on its machine, in slots of one block each.
//! The process that creates it is its *host*. A process that opens it is a *guest*.

#![allow(unsafe_code)]

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::{self, File},
    io,
    ops::{Deref, DerefMut},
    os::fd::AsRawFd,
    slice,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use memmap2::MmapRaw;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use shoal_protocol::SharedMemory;

/// The most address space that a region reserves. Only the slots that are in use take physical memory.
const MAX_BYTES: u64 = 1 << 40;

pub struct Region {
    map: MmapRaw,
    slot_bytes: usize,
    /// The host keeps the file open under this name, so that guests can find it. A guest has `None`.
    file_and_name: Option<(File, String)>,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    /// The first slot that has never been used.
    untouched: u32,
    /// Slots that were dropped. The host reuses them, and a guest hands them back to the host.
    dropped: Vec<u32>,
    /// How each slot is held in this process, and by how many `Slot`s.
    held: HashMap<u32, (Access, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[cfg(target_os = "linux")]
fn anonymous_file(name: &str) -> io::Result<File> {
    Ok(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn anonymous_file(_: &str) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Region {
    /// Creates a region of up to `slots` slots, each with room for `values` values.
    pub fn create(slots: u64, values: usize) -> io::Result<Arc<Self>> {
        let name = format!("shoal-{:032x}", rand::random::<u128>());
        let file = anonymous_file(&name)?;
        let file_size_limit = getrlimit(Resource::Fsize).current.unwrap_or(MAX_BYTES);
        let wanted_bytes = slots * Self::slot_bytes(values) as u64;
        file.set_len(wanted_bytes.min(file_size_limit).min(MAX_BYTES))?;
        Ok(Self::new(MmapRaw::map_raw(&file)?, values, Some((file, name))))
    }

    /// Opens a host's region as a guest. This fails unless both run on one machine as one user, and the host's
    /// process is visible from here.
    pub fn open(address: &SharedMemory, values: usize) -> io::Result<Arc<Self>> {
        let path = Self::path(address).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self::new(MmapRaw::map_raw(&File::options().read(true).write(true).open(path)?)?, values, None))
    }

    /// Whether the host still has this region.
    pub fn exists(address: &SharedMemory) -> bool {
        Self::path(address).is_some()
    }

    fn path(SharedMemory { pid, descriptor, name }: &SharedMemory) -> Option<String> {
        let path = format!("/proc/{pid}/fd/{descriptor}");
        (fs::read_link(&path).ok()?.as_os_str() == format!("/memfd:{name} (deleted)").as_str())
            .then_some(path)
    }

    fn new(map: MmapRaw, values: usize, file_and_name: Option<(File, String)>) -> Arc<Self> {
        let slot_bytes = Self::slot_bytes(values);
        Arc::new(Self { map, slot_bytes, file_and_name, slots: Mutex::default() })
    }

    /// A slot takes whole pages, so that its memory can be returned to the system without its neighbours'.
    fn slot_bytes(values: usize) -> usize {
        (4 * values).max(1).next_multiple_of(rustix::param::page_size())
    }

    /// Returns what a guest needs for `open`. Only the host knows that.
    pub fn address(&self) -> Option<SharedMemory> {
        let (file, name) = self.file_and_name.as_ref()?;
        Some(SharedMemory { pid: std::process::id(), descriptor: file.as_raw_fd(), name: name.clone() })
    }

    /// Returns a writable slot that nobody holds, or `None` if the region is full. Only the host calls this.
    pub fn allocate(self: &Arc<Self>) -> Option<Slot> {
        let mut slots = self.slots.lock();
        let index = slots.dropped.pop().unwrap_or(slots.untouched);
        slots.untouched = slots.untouched.max(index.saturating_add(1));
        drop(slots);
        self.slot(index, Access::Write)
    }

    /// Takes hold of the slot with this number. Returns `None` if there is no such slot, or if this process holds it
    /// already and either holder would write.
    pub fn slot(self: &Arc<Self>, index: u32, access: Access) -> Option<Slot> {
        if index as usize >= self.map.len() / self.slot_bytes {
            return None;
        }
        match self.slots.lock().held.entry(index) {
            Entry::Vacant(vacant) => _ = vacant.insert((access, 1)),
            Entry::Occupied(mut held) => match (access, held.get_mut()) {
                (Access::Read, (Access::Read, holders)) => *holders += 1,
                _ => return None,
            },
        }
        Some(Slot {
            region: self.clone(),
            index,
            access,
            is_retired: false.into(),
            is_abandoned: false.into(),
        })
    }

    /// Returns each slot that a guest holds with its number of holders, and forgets those that it has finished with.
    pub fn take_inventory(&self) -> HashMap<u32, usize> {
        let mut slots = self.slots.lock();
        slots.dropped.clear();
        slots.held.iter().map(|(index, (_, holders))| (*index, *holders)).collect()
    }

    /// Returns the slots that a guest has finished with since the last call.
    pub fn take_dropped(&self) -> Vec<u32> {
        std::mem::take(&mut self.slots.lock().dropped)
    }
}

pub struct Slot {
    region: Arc<Region>,
    index: u32,
    access: Access,
    is_retired: AtomicBool,
    is_abandoned: AtomicBool,
}

impl Slot {
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Keeps this process from reusing the slot or handing it back after the drop, since another may still be using it.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    /// Retires the slot, and keeps the drop from zeroing it. Its memory is freed with the region.
    pub fn abandon(&self) {
        self.retire();
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }

    fn byte_offset(&self) -> usize {
        self.index as usize * self.region.slot_bytes
    }

    fn as_ptr(&self) -> *mut f32 {
        self.region.map.as_mut_ptr().wrapping_add(self.byte_offset()).cast()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        if self.region.file_and_name.is_some() && !*self.is_abandoned.get_mut() {
            let Region { map, slot_bytes, .. } = &*self.region;
            // SAFETY: this zeroes the slot, and the host has only this `Slot` for it. For a guest, see `deref`.
            unsafe {
                map.unchecked_advise_range(memmap2::UncheckedAdvice::Remove, self.byte_offset(), *slot_bytes)
            }
            .ok();
        }
        let mut slots = self.region.slots.lock();
        if let Entry::Occupied(mut held) = slots.held.entry(self.index) {
            held.get_mut().1 -= 1;
            if held.get().1 == 0 {
                held.remove();
            }
        }
        if !self.is_retired() {
            slots.dropped.push(self.index);
        }
    }
}

impl Deref for Slot {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the slot is inside the mapping, which it keeps alive, and starts on a page. Any bits are an
        // f32, and no other `Slot` in this process can write it. By the rules of `shared_memory` and `peer_memory` no other
        // process does, with one exception: after the server has closed a built-in model's worker's link, it frees
        // that worker's slots, which then read as zeros. Nothing that the worker computes from them can be sent.
        unsafe { slice::from_raw_parts(self.as_ptr(), self.region.slot_bytes / 4) }
    }
}

impl DerefMut for Slot {
    fn deref_mut(&mut self) -> &mut [f32] {
        assert!(self.access == Access::Write, "lent weights are only read");
        // SAFETY: as in `deref`, and `Region::slot` gives a slot that may be written to one holder at a time.
        unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.region.slot_bytes / 4) }
    }
}
