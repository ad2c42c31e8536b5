//! MNIST's IDX format: two zero bytes, a type, the number of dimensions, each one's size, and the values.

use std::io::{self, BufRead, Read, Write};

use shoal_dataset::{Column, Kind, Schema, Writer};

use crate::{Error, MOST_FEATURES, Source, classes::Classes};

const UNSIGNED_BYTE: u8 = 0x08;

pub fn is_idx(source: &Source) -> Result<bool, Error> {
    let mut magic = Vec::new();
    source.open()?.take(2).read_to_end(&mut magic).map_err(|error| source.unread(error))?;
    Ok(magic == [0, 0])
}

struct Items<'a> {
    source: &'a Source,
    reader: Box<dyn BufRead>,
    count: u32,
    shape: Vec<usize>,
}

impl<'a> Items<'a> {
    fn open(source: &'a Source) -> Result<Self, Error> {
        let mut reader = source.open()?;
        let mut word = || {
            let mut word = [0; 4];
            reader.read_exact(&mut word).map(|()| word).map_err(|error| source.unread(error))
        };
        let dimensions = match word()? {
            [0, 0, UNSIGNED_BYTE, dimensions @ 1..=255] => dimensions,
            [0, 0, kind @ 0x09..=0x0e, _] => {
                return Err(
                    source.fault(format!("its IDX type is {kind:#04x}; only unsigned bytes (0x08) are read"))
                );
            }
            _ => return Err(source.fault("this is not an IDX file")),
        };
        let count = u32::from_be_bytes(word()?);
        let sizes = (1..dimensions).map(|_| word().map(|size| u32::from_be_bytes(size) as usize));
        let shape = sizes.collect::<Result<_, _>>()?;
        Ok(Self { source, reader, count, shape })
    }

    fn read(&mut self, index: u32, item: &mut [u8]) -> Result<(), Error> {
        self.reader.read_exact(item).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.source.fault(format!(
                "the file is truncated: its header promises {} items, and it holds {index}",
                self.count
            )),
            _ => self.source.unread(error),
        })
    }

    /// Reading to the end also makes gzip verify its checksum.
    fn finish(mut self) -> Result<(), Error> {
        match self.reader.fill_buf().map_err(|error| self.source.unread(error))? {
            [] => Ok(()),
            _ => Err(self.source.fault(format!("it holds more than the {} items of its header", self.count))),
        }
    }
}

pub fn convert(file: &Source, label_file: &Source, writer: &mut Writer<impl Write>) -> Result<Schema, Error> {
    let (mut images, mut labels) = (Items::open(file)?, Items::open(label_file)?);
    if images.shape.is_empty() {
        return Err(file.fault("it has one dimension, as labels do; send the images as `file`"));
    }
    if !labels.shape.is_empty() {
        return Err(label_file.fault("it has several dimensions, as images do; send the labels as `labels`"));
    }
    if images.count != labels.count {
        let counts =
            format!("it has {} images, but {} has {} labels", images.count, label_file.name, labels.count);
        return Err(file.fault(counts));
    }
    let pixels = images.shape.iter().fold(1usize, |pixels, size| pixels.saturating_mul(*size));
    if !(1..=MOST_FEATURES).contains(&pixels) {
        return Err(
            file.fault(format!("an image of {:?} must have 1 to {MOST_FEATURES} pixels", images.shape))
        );
    }

    let (mut image, mut label, mut classes) = (vec![0; pixels], [0], Classes::default());
    for index in 0..images.count {
        images.read(index, &mut image)?;
        labels.read(index, &mut label)?;
        writer.cells(&image)?;
        writer.cells(&classes.cell(&label[0].to_string()).map_err(|problem| label_file.fault(problem))?)?;
    }
    let (rows, shape) = (images.count.into(), images.shape.clone());
    images.finish()?;
    labels.finish()?;
    let target = classes.into_column("label").map_err(|problem| label_file.fault(problem))?;
    let columns = vec![Column { name: "pixels".to_owned(), kind: Kind::Pixels { shape } }, target];
    Ok(Schema { rows, columns, target: 1 })
}
