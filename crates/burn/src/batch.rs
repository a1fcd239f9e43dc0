//! Rows of the stream on a device, and their cross-entropy.

use std::collections::HashMap;
use std::ops::Range;

use burn::tensor::activation::log_softmax;
use burn::tensor::{Bool, DType, Device, Int, Tensor, TensorData};
use tokenfeed::{Batch, BatchArray, Checkpoint, Error, Extra, Result, Stream};

/// A batch on a device. Every tensor is `[rows, seq_len]`, in the device's own integer type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenBatch {
    /// The model's input.
    pub ids: Tensor<2, Int>,
    /// The token to predict after each id, or the stream's `ignore_index`.
    pub targets: Tensor<2, Int>,
    /// True where the target counts. Set more of it to false to leave those targets out of the loss.
    pub loss_mask: Tensor<2, Bool>,
    /// [`Batch::position_ids`].
    pub position_ids: Option<Tensor<2, Int>>,
    /// [`Batch::segment_ids`].
    pub segment_ids: Option<Tensor<2, Int>>,
    /// [`Batch::labels`].
    pub labels: Option<Tensor<2, Int>>,
    /// The integer tensors above, and those of any other extra, by name.
    all: HashMap<&'static str, Tensor<2, Int>>,
    ignore_index: i32,
    /// How many targets count in the other batches of its update.
    other_targets: usize,
    largest_target: i32,
    step: u64,
    ends_update: bool,
    /// `None` for a batch from a slice, which has no checkpoint.
    stream: Option<Stream<i32>>,
}

impl TokenBatch {
    /// The step of its first row. Steps count from 0, and go on counting across epochs and resumes.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// Any extra that has the shape and the type of `ids`, or `None` if it is not among the config's
    /// `extras`. That leaves out `cu_seqlens` and `loss_mask`. The loss mask is always there, as a field.
    pub fn extra(&self, extra: Extra) -> Option<Tensor<2, Int>> {
        self.all.get(<&str>::from(extra)).cloned()
    }

    /// Whether it is its device's last batch of an update, so that the optimizer should step after it.
    pub fn ends_update(&self) -> bool {
        self.ends_update
    }

    /// How many targets count. It can be 0. It reads [`loss_mask`](Self::loss_mask) back from the device.
    pub fn target_count(&self) -> usize {
        self.counted().int().sum().into_scalar::<i64>() as usize
    }

    /// The same for all the batches of its update, on all the devices of this process.
    pub fn update_target_count(&self) -> usize {
        self.target_count() + self.other_targets
    }

    pub(crate) fn counted(&self) -> Tensor<2, Bool> {
        self.loss_mask.clone().bool_and(self.targets.clone().not_equal_scalar(self.ignore_index))
    }

    /// Each token's position in its document. It fails unless the config's `extras` has `position_ids`.
    pub fn positions(&self) -> Result<Tensor<2, Int>> {
        self.position_ids.clone().ok_or_else(|| Error::Setting {
            setting: "extras".into(),
            problem: "lacks position_ids, which say where each document begins; add it".into(),
        })
    }

    /// `[rows, seq_len, seq_len]`, for burn's `mask_attn`. It is true where a token may not attend: to later tokens, and to
    /// those of other documents. It fails as [`positions`](Self::positions) does.
    pub fn attention_mask(&self) -> Result<Tensor<3, Bool>> {
        let [rows, seq_len] = self.ids.dims();
        let shape = [rows, seq_len, seq_len];
        let columns = Tensor::<1, Int>::arange(0..seq_len as i64, &self.ids.device());
        let distance = columns.clone().reshape([1, seq_len, 1]).expand(shape)
            - columns.reshape([1, 1, seq_len]).expand(shape);
        let is_before_document =
            distance.clone().greater(self.positions()?.unsqueeze_dim::<3>(2).expand(shape));
        Ok(is_before_document.bool_or(distance.lower_scalar(0)))
    }

    /// The state just after this batch, for [`Stream::resume`].
    ///
    /// It fails for a batch from a slice, since the other slices are elsewhere in the epoch.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        let problem = "a slice of an epoch has no checkpoint; resume between epochs, with LoaderCheckpointer or skip_epochs";
        let stream = self.stream.as_ref().ok_or_else(|| Error::OutOfRange { problem: problem.into() })?;
        stream.checkpoint(self.step + 1)
    }

    /// Its share of its update's mean cross-entropy: the sum over its targets that count, divided by
    /// [`update_target_count`](Self::update_target_count). So the gradients of an update's batches add up to that of the
    /// mean. If the batch is a whole update, that is simply its own mean, or 0 if no target counts.
    ///
    /// `logits` is `[rows, seq_len, vocab]`. The logits of ignored targets reach neither the loss nor its
    /// gradient, even if they are NaN. Half precision is widened to `f32`.
    ///
    /// # Panics
    ///
    /// As burn's own losses do, if `logits` has another shape or too small a vocabulary.
    pub fn loss(&self, logits: Tensor<3>) -> Tensor<1> {
        self.share_of_update(self.summed_loss(logits))
    }

    pub(crate) fn share_of_update(&self, summed_loss: Tensor<1>) -> Tensor<1> {
        let count = self.counted().int().sum().add_scalar(self.other_targets as i64).clamp_min(1);
        let dtype = summed_loss.dtype();
        summed_loss / count.float().cast(dtype)
    }

    /// Like [`loss`](Self::loss), but the sum, to be divided by several batches' total
    /// [`target_count`](Self::target_count).
    pub fn summed_loss(&self, mut logits: Tensor<3>) -> Tensor<1> {
        let [rows, seq_len] = self.targets.dims();
        let dims = logits.dims();
        let needed = i64::from(self.largest_target) + 1;
        assert!(
            dims[..2] == [rows, seq_len] && dims[2] as i64 >= needed,
            "the logits are {dims:?}; this batch needs [{rows}, {seq_len}, {needed} or more]"
        );
        if matches!(logits.dtype(), DType::F16 | DType::BF16) {
            logits = logits.cast(DType::F32);
        }
        let ignored = self.counted().bool_not().unsqueeze_dim::<3>(2);
        let logits = logits.mask_fill(ignored.clone().expand(dims), 0);
        let targets = self.targets.clone().unsqueeze_dim(2).mask_fill(ignored.clone(), 0);
        log_softmax(logits, 2).gather(2, targets).neg().mask_fill(ignored, 0).sum()
    }
}

/// Where a batch stands in its run.
pub(crate) struct Place {
    pub step: u64,
    pub has_checkpoint: bool,
    /// `None` if the batch is all of its update.
    pub update_target_count: Option<usize>,
    pub ends_update: bool,
}

/// The rows of a batch, while they are gathered on the host. A slice's batch may take rows from two steps.
#[derive(Default)]
pub(crate) struct HostRows {
    /// The values of each array that has the shape and the type of `ids`, by name.
    arrays: HashMap<&'static str, Vec<i32>>,
}

impl HostRows {
    pub fn extend(&mut self, batch: &Batch<i32>, rows: Range<usize>) {
        let (batch_size, seq_len) = batch.shape();
        for (name, array) in batch.arrays() {
            if let BatchArray::Element(view) = array
                && view.shape() == [batch_size, seq_len]
            {
                let values = view.as_slice().expect("a batch's arrays are contiguous");
                self.arrays
                    .entry(name)
                    .or_default()
                    .extend_from_slice(&values[rows.start * seq_len..rows.end * seq_len]);
            }
        }
    }

    /// There must be at least one row.
    pub fn upload(self, stream: &Stream<i32>, place: Place, device: &Device) -> TokenBatch {
        let (_, seq_len) = stream.shape();
        let ignore_index = stream.ignore_index();
        let counted = self.arrays["targets"].iter().copied().filter(|&target| target != ignore_index);
        let target_count = counted.clone().count();
        let largest_target = counted.max().unwrap_or(0);

        let mut all = HashMap::new();
        for (name, values) in self.arrays {
            let shape = [values.len() / seq_len, seq_len];
            all.insert(name, Tensor::<2, Int>::from_data(TensorData::new(values, shape), device));
        }
        // A clone of a tensor shares its memory.
        let extra = |extra: Extra| all.get(<&str>::from(extra)).cloned();
        TokenBatch {
            ids: all["ids"].clone(),
            targets: all["targets"].clone(),
            loss_mask: all["targets"].clone().not_equal_scalar(ignore_index),
            position_ids: extra(Extra::PositionIds),
            segment_ids: extra(Extra::SegmentIds),
            labels: extra(Extra::Labels),
            all,
            ignore_index,
            other_targets: place.update_target_count.map_or(0, |total| total - target_count),
            largest_target,
            step: place.step,
            ends_update: place.ends_update,
            stream: place.has_checkpoint.then(|| stream.clone()),
        }
    }
}
