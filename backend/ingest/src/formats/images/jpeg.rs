//! Reads what a JPEG's markers say and the `image` crate does not report.

const START_OF_IMAGE: [u8; 2] = [0xff, 0xd8];
const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
const BASELINE_FRAME: u8 = 0xc0;
const PROGRESSIVE_FRAME: u8 = 0xc2;
const START_OF_SCAN: u8 = 0xda;

pub fn is_jpeg(file: &[u8]) -> bool {
    file.starts_with(&START_OF_IMAGE)
}

/// Returns each segment's marker and position, up to the first scan.
fn segments(file: &[u8]) -> impl Iterator<Item = (u8, usize)> {
    let mut next = is_jpeg(file).then_some(START_OF_IMAGE.len());
    std::iter::from_fn(move || {
        let position = next.take()?;
        let &[0xff, marker, high, low] = file.get(position..position + 4)? else { return None };
        if marker != START_OF_SCAN {
            next = Some(position + 2 + usize::from(u16::from_be_bytes([high, low])));
        }
        Some((marker, position))
    })
}

/// Returns whether a JPEG lacks its end marker. The decoder would silently fill in the rest.
pub fn is_truncated(file: &[u8]) -> bool {
    // Phones append data of their own after the end, in which any bytes may come. So only the first scan counts.
    let Some((START_OF_SCAN, scan)) = segments(file).last() else { return false };
    file.windows(2).rposition(|pair| pair == END_OF_IMAGE) < Some(scan)
}

/// Returns the bytes that the decoder takes for the coefficients of an image with this many pixels. It holds
/// them all if the image comes in several scans, as a progressive one does.
pub fn coefficient_bytes(file: &[u8], pixels: u64) -> u64 {
    const COEFFICIENT_BYTES: u64 = 2;
    const MAX_COMPONENTS: u64 = 4;
    let measure = || {
        let (kind, frame) =
            segments(file).find(|(marker, _)| (BASELINE_FRAME..=PROGRESSIVE_FRAME).contains(marker))?;
        let (_, scan) = segments(file).find(|(marker, _)| *marker == START_OF_SCAN)?;
        let components = *file.get(frame + 9)?;
        if kind != PROGRESSIVE_FRAME && *file.get(scan + 4)? == components {
            return Some(0);
        }
        // Each component has an id, its horizontal and vertical sampling factors in one byte, and a table's id.
        let descriptions = file.get(frame + 10..)?.chunks_exact(3).take(components.into());
        let samples =
            descriptions.map(|component| u64::from(component[1] >> 4) * u64::from(component[1] & 15));
        (COEFFICIENT_BYTES * pixels * samples.clone().sum::<u64>()).checked_div(samples.max()?)
    };
    measure().unwrap_or(COEFFICIENT_BYTES * pixels * MAX_COMPONENTS)
}
