//! The matrix product: cuts it into blocks that fit the caches, and packs the operands for the tiles.

use aligned_vec::{ABox, avec};
use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use pulp::{Simd, WithSimd};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::tile::{self, ROWS, Tile, VECTORS};

/// The packed part of `b` that is in use at one time, sized for half of a small L2 cache.
const BLOCK_VALUES: usize = 56 * 1024;
/// The most lanes in a vector, on any CPU.
const WIDEST: usize = 16;
/// A sum of up to 2^TREE_DEPTH segments can be formed.
const TREE_DEPTH: usize = 16;

/// Multiply-adds below which a product is not worth waking another thread for.
const WORTH_SHARING: usize = 1 << 20;

/// What happens to each output before it is stored.
#[derive(Clone, Copy)]
pub enum Finish<'a> {
    Nothing,
    /// Adds its column's bias.
    Bias(&'a [f32]),
    BiasRelu(&'a [f32]),
    /// Zeroes it where these activations, which have the output's shape, are not above zero.
    ReluMask(&'a [f32]),
}

/// Working memory, so that a product allocates nothing.
pub struct Scratch {
    depth: usize,
    block: ABox<[f32]>,
    strip: Vec<f32>,
    partial_sums: ABox<[f32]>,
}

impl Scratch {
    /// For products whose inner dimension is at most `depth`.
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            depth,
            block: avec![0.0; BLOCK_VALUES.max(depth * VECTORS * WIDEST)].into_boxed_slice(),
            strip: vec![0.0; depth * ROWS],
            partial_sums: avec![0.0; TREE_DEPTH * ROWS * VECTORS * WIDEST].into_boxed_slice(),
        }
    }

    pub fn bytes(depth: u64) -> u64 {
        4 * (BLOCK_VALUES as u64 + depth * (VECTORS * WIDEST + ROWS) as u64)
    }
}

/// The threads that share a product, each with its working memory. The caller's is one of them.
pub struct Team {
    own: Scratch,
    helpers: Option<(ThreadPool, Vec<Scratch>)>,
}

impl Team {
    /// For products whose inner dimension is at most `depth`.
    pub fn alone(depth: usize) -> Self {
        Self { own: Scratch::new(depth), helpers: None }
    }

    /// The new threads keep to the CPUs of the one that calls this.
    pub fn grow_to(&mut self, threads: usize) -> Result<(), ThreadPoolBuildError> {
        if threads > 1 {
            let pool = ThreadPoolBuilder::new()
                .num_threads(threads - 1)
                .thread_name(|index| format!("helper-{index}"));
            self.helpers =
                Some((pool.build()?, (1..threads).map(|_| Scratch::new(self.own.depth)).collect()));
        }
        Ok(())
    }
}

/// `c = finish(a · b)`, where `c` is contiguous and row-major.
///
/// The inner dimension is cut into segments, which end at `segment_ends`. Within a segment an output
/// is one chain of multiply-adds. The segments' sums are then added along the binary tree that splits
/// each node at the largest power of two below its length.
pub fn matmul(
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    segment_ends: &[usize],
    finish: Finish,
    mut c: ArrayViewMut2<f32>,
    team: &mut Team,
) {
    let Some((pool, scratches)) = team.helpers.as_mut().filter(|_| c.len() * a.ncols() >= WORTH_SHARING)
    else {
        return crate::dispatch(Product::new(a, b, segment_ends, finish, c, &mut team.own));
    };
    // Each thread takes some rows of the output, whose bits do not depend on the other rows.
    let rows = a.nrows().div_ceil(scratches.len() + 1).next_multiple_of(ROWS);
    let shares = a.axis_chunks_iter(Axis(0), rows).zip(c.axis_chunks_iter_mut(Axis(0), rows));
    let mut products = shares.zip([&mut team.own].into_iter().chain(scratches)).enumerate().map(
        |(index, ((a, c), scratch))| {
            let finish = match finish {
                Finish::ReluMask(activations) => Finish::ReluMask(&activations[index * rows * b.ncols()..]),
                by_column => by_column,
            };
            Product::new(a, b, segment_ends, finish, c, scratch)
        },
    );
    pool.in_place_scope(|scope| {
        let own = products.next();
        products.for_each(|product| scope.spawn(|_| crate::dispatch(product)));
        own.map(crate::dispatch);
    });
}

pub(crate) struct Product<'a> {
    a: ArrayView2<'a, f32>,
    b: ArrayView2<'a, f32>,
    segment_ends: &'a [usize],
    finish: Finish<'a>,
    c: &'a mut [f32],
    scratch: &'a mut Scratch,
}

impl<'a> Product<'a> {
    pub(crate) fn new<'l: 'a, 'r: 'a, 'o: 'a>(
        a: ArrayView2<'l, f32>,
        b: ArrayView2<'r, f32>,
        segment_ends: &'a [usize],
        finish: Finish<'a>,
        c: ArrayViewMut2<'o, f32>,
        scratch: &'a mut Scratch,
    ) -> Self {
        let depth = a.ncols();
        assert!(
            b.nrows() == depth && c.dim() == (a.nrows(), b.ncols()) && depth <= scratch.depth,
            "matmul: {:?} by {:?} into {:?}, with scratch for a depth of {}",
            a.dim(),
            b.dim(),
            c.dim(),
            scratch.depth
        );
        assert!(
            segment_ends.is_sorted()
                && segment_ends.last() == Some(&depth)
                && segment_ends.len() <= 1 << TREE_DEPTH,
            "matmul: segments ending at {segment_ends:?} for a depth of {depth}"
        );
        let c = c.into_slice().expect("matmul: the output is contiguous and row-major");
        Self { a: a.reborrow(), b: b.reborrow(), segment_ends, finish, c, scratch }
    }
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { a, b, segment_ends, finish, c, scratch } = self;
        let ((rows, depth), columns) = (a.dim(), b.ncols());
        let width = VECTORS * S::F32_LANES;
        let panel_values = depth * width;
        let block_width = (BLOCK_VALUES / panel_values.max(1)).max(1) * width;

        for first_column in (0..columns).step_by(block_width) {
            let block = first_column..columns.min(first_column + block_width);
            pack_panels::<S>(b.slice(s![.., block.clone()]), &mut scratch.block);

            for row in (0..rows).step_by(ROWS) {
                let strip = strip(a.slice(s![row..rows.min(row + ROWS), ..]), &mut scratch.strip);
                for (index, column) in block.clone().step_by(width).enumerate() {
                    let tile = Tile {
                        a: strip,
                        panel: &scratch.block[index * panel_values..][..panel_values],
                        segment_ends,
                        finish,
                        row,
                        column,
                        columns,
                    };
                    tile::compute(simd, &tile, c, &mut scratch.partial_sums);
                }
            }
        }
    }
}

/// Copies `b` into panels of one tile's width, each row after row. Columns past the last are zero.
#[inline(always)]
fn pack_panels<S: Simd>(b: ArrayView2<f32>, packed: &mut [f32]) {
    let width = VECTORS * S::F32_LANES;
    let (depth, columns) = b.dim();
    let panel_values = depth * width;
    if columns % width != 0 {
        packed[columns / width * panel_values..][..panel_values].fill(0.0);
    }
    if b.strides()[1] == 1 {
        for (k, row) in b.rows().into_iter().enumerate() {
            let whole = row.to_slice().expect("its stride is 1").chunks_exact(width);
            let rest = whole.remainder();
            for (panel, values) in whole.enumerate() {
                packed[panel * panel_values + k * width..][..width].copy_from_slice(values);
            }
            if !rest.is_empty() {
                packed[columns / width * panel_values + k * width..][..rest.len()].copy_from_slice(rest);
            }
        }
    } else {
        for (j, column) in b.columns().into_iter().enumerate() {
            let panel = &mut packed[j / width * panel_values..][..panel_values];
            for (k, row) in panel.chunks_exact_mut(width).enumerate() {
                row[j % width] = column[k];
            }
        }
    }
}

/// Some rows of `a`, as the tiles should read them. The rows of a transposed matrix are gathered
/// first, since each step along them would land on a new cache line.
#[inline(always)]
fn strip<'a>(a: ArrayView2<'a, f32>, packed: &'a mut [f32]) -> ArrayView2<'a, f32> {
    if a.strides()[0] != 1 || a.nrows() != ROWS {
        return a;
    }
    let packed = &mut packed[..a.len()];
    for (to, from) in packed.chunks_exact_mut(ROWS).zip(a.columns()) {
        to.copy_from_slice(&from.to_slice().expect("its stride is 1")[..ROWS]);
    }
    ArrayView2::from_shape((a.ncols(), ROWS), packed).expect("it was cut to that length").reversed_axes()
}
