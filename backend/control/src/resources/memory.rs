//! The check before a large allocation. An allocation that fails would end the server, and with it every run.

use bytesize::ByteSize;

use crate::Error;

/// Returns an error if this many f32s would take more than three quarters of the memory that is available.
pub fn check_room_for_values(values: usize) -> Result<(), Error> {
    let needed = ByteSize(4 * values as u64);
    let available = ByteSize(shoal_hardware::allocatable_memory() / 4 * 3);
    if needed <= available { Ok(()) } else { Err(Error::LowMemory { needed, available }) }
}
