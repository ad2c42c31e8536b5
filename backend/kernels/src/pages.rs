//! A layer's parameters as they travel: one row-major matrix in several buffers, so that nothing has to join them.

/// The values in each buffer but the last.
pub const PAGE: usize = 16_384;

pub type Pages<'a> = &'a [&'a [f32]];
pub type PagesMut<'a, 'b> = &'a mut [&'b mut [f32]];

/// Fills `to` with the values from `start` on.
#[inline(always)]
pub fn read(pages: Pages, start: usize, to: &mut [f32]) {
    match pages[start / PAGE][start % PAGE..].get(..to.len()) {
        Some(values) => to.copy_from_slice(values),
        None => read_across(pages, start, to),
    }
}

#[cold]
fn read_across(pages: Pages, start: usize, to: &mut [f32]) {
    let (here, later) = to.split_at_mut(PAGE - start % PAGE);
    here.copy_from_slice(&pages[start / PAGE][start % PAGE..]);
    read(pages, start + here.len(), later);
}

/// The pages of a matrix from the one numbered `first` on, which one thread writes.
pub struct Span<'a, 'b> {
    pub first: usize,
    pub pages: PagesMut<'a, 'b>,
}

impl Span<'_, '_> {
    /// Its places in the matrix.
    pub fn values(&self) -> std::ops::Range<usize> {
        self.first * PAGE..self.first * PAGE + self.pages.iter().map(|page| page.len()).sum::<usize>()
    }

    /// None unless they all lie in one of its pages.
    #[inline(always)]
    pub fn run(&mut self, start: usize, length: usize) -> Option<&mut [f32]> {
        self.pages
            .get_mut((start / PAGE).checked_sub(self.first)?)?
            .get_mut(start % PAGE..)?
            .get_mut(..length)
    }

    /// Leaves out the values that are another span's.
    #[cold]
    pub fn write_across(&mut self, start: usize, values: &[f32]) {
        for (place, value) in (start..).zip(values) {
            self.run(place, 1).into_iter().for_each(|to| to[0] = *value);
        }
    }
}
