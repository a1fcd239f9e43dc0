//! Rows of the stream on a device, and their cross-entropy.

use std::ops::Range;

use burn::tensor::activation::log_softmax;
use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData};
use tokenfeed::{Batch, Checkpoint, Error, Result, Stream};

/// A batch on a device. Every tensor is `[rows, seq_len]`, in the device's own integer type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenBatch {
    /// The model's input.
    pub ids: Tensor<2, Int>,
    /// The token to predict at each place, or the stream's `ignore_index`.
    pub targets: Tensor<2, Int>,
    /// True where the target counts.
    pub loss_mask: Tensor<2, Bool>,
    /// [`Batch::position_ids`].
    pub position_ids: Option<Tensor<2, Int>>,
    /// [`Batch::segment_ids`].
    pub segment_ids: Option<Tensor<2, Int>>,
    /// [`Batch::labels`].
    pub labels: Option<Tensor<2, Int>>,
    target_count: usize,
    largest_target: i32,
    step: u64,
    /// None for a slice's batch.
    stream: Option<Stream<i32>>,
}

impl TokenBatch {
    /// The step of its first row, from 0, counted on across epochs and resumes.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// How many targets count. It can be 0.
    pub fn target_count(&self) -> usize {
        self.target_count
    }

    /// The state just after this batch, for [`Stream::resume`].
    ///
    /// It fails for a batch from a slice, since the other slices are elsewhere in the epoch.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        let problem = "a slice of an epoch has no checkpoint; resume between epochs, with skip_epochs";
        let stream = self.stream.as_ref().ok_or_else(|| Error::OutOfRange { problem: problem.into() })?;
        stream.checkpoint(self.step + 1)
    }

    /// The mean cross-entropy of the targets that count; 0 if there are none.
    ///
    /// `logits` is `[rows, seq_len, vocab]`. Those at ignored places reach neither the loss nor its
    /// gradient, even if they are NaN. Half precision is widened to `f32`.
    ///
    /// # Panics
    ///
    /// As burn's own losses do, if `logits` has another shape or too small a vocabulary.
    pub fn loss(&self, logits: Tensor<3>) -> Tensor<1> {
        self.summed_loss(logits) / self.target_count.max(1) as f64
    }

    /// Like [`loss`](Self::loss), but the sum, to be divided by several batches' total
    /// [`target_count`](Self::target_count).
    pub fn summed_loss(&self, mut logits: Tensor<3>) -> Tensor<1> {
        let ([rows, seq_len], dims) = (self.targets.dims(), logits.dims());
        let needed = i64::from(self.largest_target) + 1;
        assert!(
            dims[..2] == [rows, seq_len] && dims[2] as i64 >= needed,
            "the logits are {dims:?}; this batch needs [{rows}, {seq_len}, {needed} or more]"
        );
        if matches!(logits.dtype(), DType::F16 | DType::BF16) {
            logits = logits.cast(DType::F32);
        }
        let ignored = self.loss_mask.clone().bool_not().unsqueeze_dim::<3>(2);
        if self.target_count < rows * seq_len {
            logits = logits.mask_fill(ignored.clone().expand(dims), 0);
        }
        let targets = self.targets.clone().unsqueeze_dim(2).mask_fill(ignored.clone(), 0);
        log_softmax(logits, 2).gather(2, targets).neg().mask_fill(ignored, 0).sum()
    }
}

/// A batch being gathered on the host. A slice's may span two steps.
#[derive(Default)]
pub(crate) struct Rows {
    ids: Vec<i32>,
    targets: Vec<i32>,
    extras: [Vec<i32>; 3],
}

impl Rows {
    pub fn extend(&mut self, batch: &Batch<i32>, rows: Range<usize>) {
        let places = rows.start * batch.shape().1..rows.end * batch.shape().1;
        self.ids.extend_from_slice(&batch.ids_slice()[places.clone()]);
        self.targets.extend_from_slice(&batch.targets_slice()[places.clone()]);
        let extras = [batch.position_ids(), batch.segment_ids(), batch.labels()];
        for (values, extra) in self.extras.iter_mut().zip(extras) {
            if let Some(extra) = extra.and_then(|view| view.to_slice()) {
                values.extend_from_slice(&extra[places.clone()]);
            }
        }
    }

    pub fn upload(self, stream: &Stream<i32>, step: u64, is_slice: bool, device: &Device) -> TokenBatch {
        let (seq_len, ignored) = (stream.shape().1, stream.ignore_index());
        let shape = [self.ids.len() / seq_len, seq_len];
        let tensor = |values: Vec<i32>| Tensor::<2, Int>::from_data(TensorData::new(values, shape), device);
        let counted = self.targets.iter().copied().filter(|&target| target != ignored);
        let (target_count, largest_target) = (counted.clone().count(), counted.max().unwrap_or(0));
        let targets = tensor(self.targets);
        let [position_ids, segment_ids, labels] =
            self.extras.map(|values| (!values.is_empty()).then(|| tensor(values)));
        TokenBatch {
            ids: tensor(self.ids),
            loss_mask: targets.clone().not_equal_scalar(ignored),
            targets,
            position_ids,
            segment_ids,
            labels,
            target_count,
            largest_target,
            step,
            stream: (!is_slice).then(|| stream.clone()),
        }
    }
}
