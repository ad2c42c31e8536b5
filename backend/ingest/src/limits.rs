//! What a file may not exceed. Each is far above real use, and bounds the memory that a conversion takes.

pub const MOST_COLUMNS: usize = 100_000;
pub const LONGEST_ROW: usize = 32 << 20;
pub const LONGEST_CELL: usize = 1 << 20;
pub const MOST_CLASSES: usize = 10_000;
/// In bytes. A longer cell is free text.
pub const LONGEST_CATEGORY: usize = 1024;
/// Of a column that was guessed to hold categories.
pub const MOST_GUESSED_CATEGORIES: usize = 50_000;
/// Of a column that is known to hold categories.
pub const MOST_CATEGORIES: usize = 500_000;
/// The values of a stored image, over all its channels.
pub const MOST_PIXELS: usize = 1 << 20;
/// Of an image file, and of the image once it is decoded.
pub const MOST_IMAGE_BYTES: u64 = 256 << 20;
/// In a folder or a zip.
pub const MOST_FILES: usize = 2_000_000;
pub const DEEPEST_FOLDER: usize = 32;
