//! The limits on a file. Each is far above real use, and bounds the memory that a conversion takes.

/// The number of columns in a table.
pub const MAX_COLUMNS: usize = 100_000;
/// The size of one row.
pub const MAX_ROW_BYTES: usize = 32 << 20;
/// The size of one cell.
pub const MAX_CELL_BYTES: usize = 1 << 20;
/// The number of classes in the target.
pub const MAX_CLASSES: usize = 10_000;
/// The size of one category or class. A longer cell is free text.
pub const MAX_CATEGORY_BYTES: usize = 1024;
/// The number of distinct values in a column that was inferred to hold categories.
pub const MAX_INFERRED_CATEGORIES: usize = 50_000;
/// The number of distinct values in a column that is known to hold categories.
pub const MAX_CATEGORIES: usize = 500_000;
/// The number of values in a stored image, over all its channels.
pub const MAX_IMAGE_VALUES: usize = 1 << 20;
/// The size of an image file, and of the image once it is decoded.
pub const MAX_IMAGE_BYTES: u64 = 256 << 20;
/// The number of files in a folder or a zip.
pub const MAX_FILES: usize = 2_000_000;
/// The number of nested folders.
pub const MAX_FOLDER_DEPTH: usize = 32;
/// The total size of the paths in a folder or a zip.
pub const MAX_TOTAL_PATH_BYTES: usize = 128 << 20;
/// The number of delimiters in a row, quoted or not. Each may take eight bytes of memory.
pub const MAX_DELIMITERS: usize = 10 * MAX_COLUMNS;
/// The total size of the columns' names.
pub const MAX_TOTAL_NAME_BYTES: usize = 8 << 20;
/// The total memory for the dictionaries of the columns that are known to hold categories.
pub const MAX_DICTIONARY_BYTES: usize = 256 << 20;
/// The total memory for an image's file, its pixels and its decoder's tables.
pub const MAX_DECODING_BYTES: u64 = 512 << 20;
/// The height or width of an image file, in pixels.
pub const MAX_IMAGE_SIDE: u32 = 1_000_000;
/// The size of a Parquet file's footer.
pub const MAX_PARQUET_FOOTER_BYTES: u64 = 64 << 20;
/// The number of column chunks in a Parquet file, which is its columns times its row groups.
pub const MAX_PARQUET_CHUNKS: u64 = 500_000;
/// The number of levels of nesting in a Parquet schema.
pub const MAX_PARQUET_DEPTH: usize = 64;
/// The decoded size of a Parquet page together with its column's dictionary.
pub const MAX_PARQUET_PAGE_BYTES: u64 = 128 << 20;
/// The number of items in the Parquet lists that are read together.
pub const MAX_PARQUET_ITEMS: u64 = 16 << 20;
/// The decompressed size of an Arrow record batch together with all the file's dictionaries.
pub const MAX_ARROW_BYTES: u64 = 512 << 20;
/// The size of an Arrow file's footer, or of one message's metadata.
pub const MAX_ARROW_METADATA_BYTES: u64 = 64 << 20;
/// The size of a workbook's XML apart from its sheets, such as its shared strings, which is held in memory.
pub const MAX_WORKBOOK_BYTES: u64 = 256 << 20;
/// The number of files inside a workbook.
pub const MAX_WORKBOOK_FILES: usize = 100_000;
/// The memory of an xz decoder: a dictionary of 128 MiB, which is also the limit of a zstd window, and its tables.
pub const MAX_XZ_BYTES: u32 = 129 << 20;
