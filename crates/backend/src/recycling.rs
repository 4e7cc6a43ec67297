//! Outputs whose memory goes back to their workspace when they are dropped. New memory must be cleared or faulted
//! in by one thread, which for a decoder's cache or its logits takes several parts in a hundred of a run.

use std::sync::{Arc, Mutex, Weak};

use unsnag::{Layout, Tensor};

use crate::array::Storage;
use crate::process::try_lock;
use crate::{Array, Dtype, Error};

/// The allocator is as quick for fewer.
const MIN_WORDS: usize = 4 << 10;

/// No one waits for its lock: memory that finds it held is freed, or allocated anew.
#[derive(Default)]
pub struct Recycler(Arc<Mutex<Spares>>);

#[derive(Default)]
struct Spares {
    blocks: Vec<Tensor<i64>>,
    /// How many more words it may take. In all it holds no more than the last run's outputs did.
    room: usize,
}

struct Lent {
    block: Option<Tensor<i64>>,
    home: Weak<Mutex<Spares>>,
}

impl Recycler {
    /// The outputs of one run, which must write all their elements. Spares that none of them fits are freed.
    pub fn outputs<'a>(
        &self,
        wanted: impl Iterator<Item = (Dtype, &'a [usize])>,
    ) -> Result<Vec<Array>, Error> {
        let mut spares =
            try_lock(&self.0).map_or(Vec::new(), |mut it| std::mem::take(&mut it.blocks));
        let mut room = 0;
        let output = |(dtype, shape): (Dtype, &[usize])| {
            let layout = Layout::row_major(shape)?;
            let words = layout.len().div_ceil(size_of::<i64>() / dtype.bytes());
            if words < MIN_WORDS || dtype == Dtype::Bool {
                return Array::zeros(dtype, shape);
            }
            // With an eighth to spare, a cache that grows keeps its memory for many tokens.
            let ample = words.saturating_add(words / 8);
            let fits = |block: &Tensor<i64>| (words..=ample).contains(&block.layout().len());
            let block = match spares.iter().position(fits) {
                Some(index) => spares.swap_remove(index),
                None => Tensor::zeros(&[ample])?,
            };
            room += block.layout().len();
            let lent = Lent { block: Some(block), home: Arc::downgrade(&self.0) };
            Ok(Array::in_storage(lent, dtype, layout))
        };
        let outputs = wanted.map(output).collect();
        if let Some(mut spares) = try_lock(&self.0) {
            *spares = Spares { blocks: Vec::new(), room };
        }
        outputs
    }
}

impl Storage for Lent {
    fn bytes(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], Storage::bytes)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], Storage::bytes_mut)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let (Some(block), Some(home)) = (self.block.take(), self.home.upgrade())
            && let Some(mut spares) = try_lock(&home)
            && let Some(room) = spares.room.checked_sub(block.layout().len())
        {
            spares.room = room;
            spares.blocks.push(block);
        }
    }
}

#[test]
fn it_keeps_one_runs_outputs_and_only_while_they_fit() {
    let recycler = Recycler::default();
    let run = |len: usize| recycler.outputs([(Dtype::F32, &[len][..])].into_iter()).unwrap();
    let held = || recycler.0.lock().unwrap().blocks.len();
    let mut many = Vec::from_iter((0..5).map(|_| run(80_000)));
    many[0][0].as_mut_slice::<f32>().unwrap()[7] = 3.0;
    drop(many);
    assert_eq!(held(), 1);
    let longer = run(81_000);
    assert_eq!(longer[0].as_slice::<f32>().unwrap()[7], 3.0);
    assert_eq!((held(), longer[0].as_bytes().len()), (0, 4 * 81_000));
    drop(longer);
    drop(run(10));
    assert_eq!(held(), 0);
}
