//! A batch on a device, and its cross-entropy.

use std::collections::HashMap;

use candle_core::{DType, Device, Result, Tensor, WithDType, bail};
use tokenfeed::ndarray::ArrayViewD;
use tokenfeed::{Batch, BatchArray, Element, Extra};

/// Gives a [`Batch`] its `to_tensors` method.
pub trait ToTensors {
    /// Copies the ids, the targets and any extras to `device`.
    fn to_tensors(&self, device: &Device) -> Result<Tensors>;
}

/// A [`Batch`] on a device. Tensors are `[batch_size, seq_len]` unless stated.
///
/// They keep the batch's element type, except that `i32` becomes `i64`, which candle can index with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensors {
    /// The model's input.
    pub ids: Tensor,
    /// The token to predict after each id, or the batch's `ignore_index`.
    pub targets: Tensor,
    /// [`Batch::position_ids`].
    pub position_ids: Option<Tensor>,
    /// [`Batch::segment_ids`].
    pub segment_ids: Option<Tensor>,
    /// [`Batch::cu_seqlens`], as one dimension of `u32`.
    pub cu_seqlens: Option<Tensor>,
    /// [`Batch::max_seqlen`].
    pub max_seqlen: Option<usize>,
    /// [`Batch::loss_mask`], as `u8`.
    pub loss_mask: Option<Tensor>,
    /// [`Batch::labels`].
    pub labels: Option<Tensor>,
    /// Every array of the batch, by name.
    all: HashMap<&'static str, Tensor>,
    counted: CountedTargets,
}

/// The targets that are not ignored. They are found on the host, so that the loss never waits for the device.
#[derive(Clone, Debug)]
struct CountedTargets {
    count: usize,
    /// The largest of them, or -1 if there are none.
    largest: i64,
    /// Their indexes in the flattened batch. It is `None` if all targets count, or none does.
    indexes: Option<Tensor>,
}

impl CountedTargets {
    fn of<T: Element>(batch: &Batch<T>, device: &Device) -> Result<Self> {
        let targets = batch.targets_slice();
        let counted = || (0u32..).zip(targets).filter(|&(_, &target)| target != batch.ignore_index());
        let count = batch.target_count();
        let needs_indexes = 0 < count && count < targets.len();
        Ok(Self {
            count,
            largest: counted().map(|(_, &target)| target).max().map_or(-1, Into::into),
            indexes: needs_indexes
                .then(|| Tensor::from_iter(counted().map(|(index, _)| index), device))
                .transpose()?,
        })
    }
}

impl<T: Element + WithDType> ToTensors for Batch<T> {
    fn to_tensors(&self, device: &Device) -> Result<Tensors> {
        let mut all = HashMap::new();
        for (name, array) in self.arrays() {
            let tensor = match array {
                BatchArray::Element(view) if T::DTYPE != DType::I32 => upload(view, device),
                BatchArray::U8(view) => upload(view, device),
                // Its values are never negative, and its field is documented as `u32`.
                BatchArray::I32(view) if name == "cu_seqlens" => {
                    upload(view.mapv(|index| index as u32).view(), device)
                }
                other => upload(other.to_i64().view(), device),
            };
            all.insert(name, tensor?);
        }
        // A clone of a tensor shares its memory.
        let extra = |extra: Extra| all.get(<&str>::from(extra)).cloned();
        Ok(Tensors {
            ids: all["ids"].clone(),
            targets: all["targets"].clone(),
            position_ids: extra(Extra::PositionIds),
            segment_ids: extra(Extra::SegmentIds),
            cu_seqlens: extra(Extra::CuSeqlens),
            max_seqlen: self.max_seqlen(),
            loss_mask: extra(Extra::LossMask),
            labels: extra(Extra::Labels),
            counted: CountedTargets::of(self, device)?,
            all,
        })
    }
}

fn upload<T: WithDType>(view: ArrayViewD<'_, T>, device: &Device) -> Result<Tensor> {
    Tensor::from_slice(view.as_slice().expect("a batch's arrays are contiguous"), view.shape(), device)
}

impl Tensors {
    /// Any extra as the batch had it, or `None` if it is not among the config's `extras`.
    pub fn extra(&self, extra: Extra) -> Option<&Tensor> {
        self.all.get(<&str>::from(extra))
    }

    /// `[batch_size, 1, seq_len, seq_len]`, to add to the attention scores. It is 0 where a token may attend, and minus
    /// infinity for later tokens and for those of other documents. It fails unless `extras` has `position_ids`.
    pub fn attention_mask(&self, dtype: DType) -> Result<Tensor> {
        let positions = self.required(Extra::PositionIds)?.to_dtype(DType::I64)?;
        let ((rows, seq_len), device) = (positions.dims2()?, positions.device());
        let keys = Tensor::arange(0, seq_len as i64, device)?;
        let queries = keys.reshape((seq_len, 1))?;
        let document_starts = keys.broadcast_sub(&positions)?.reshape((rows, 1, seq_len, 1))?;
        let is_visible = keys.broadcast_ge(&document_starts)?.broadcast_mul(&keys.broadcast_le(&queries)?)?;
        let all = |value: f32| Tensor::new(value, device)?.to_dtype(dtype)?.broadcast_as(is_visible.shape());
        is_visible.where_cond(&all(0.0)?, &all(f32::NEG_INFINITY)?)
    }

    /// The length of each document and each run of padding in the flattened batch, as `u32`. candle's variable-length
    /// attention on the CPU takes these. It fails unless `extras` has `cu_seqlens`.
    pub fn seqlens(&self) -> Result<Tensor> {
        let starts = self.required(Extra::CuSeqlens)?;
        let lengths =
            Vec::from_iter(starts.to_vec1::<u32>()?.array_windows().map(|[start, end]| end - start));
        // Under `max_documents` the last start is repeated.
        Tensor::from_iter(lengths.into_iter().filter(|&length| length > 0), starts.device())
    }

    fn required(&self, extra: Extra) -> Result<&Tensor> {
        let Some(tensor) = self.extra(extra) else {
            bail!("extras: lacks {extra}, which says where each document begins; add it");
        };
        Ok(tensor)
    }

    /// How many targets are not ignored. It can be 0.
    pub fn target_count(&self) -> usize {
        self.counted.count
    }

    /// The mean cross-entropy of the targets that count, as a scalar; 0 if there are none.
    ///
    /// `logits` is `[batch_size, seq_len, vocab]` or `[batch_size × seq_len, vocab]`. The logits of ignored
    /// targets reach neither the loss nor its gradient, even if they are NaN. Half precision is widened to
    /// `f32`.
    pub fn loss(&self, logits: &Tensor) -> Result<Tensor> {
        self.summed_loss(logits)? / self.counted.count.max(1) as f64
    }

    /// Like [`loss`](Self::loss), but the sum. Over several batches, add these up and divide by the total
    /// [`target_count`](Self::target_count): a mean of means would favour the batches with few targets.
    pub fn summed_loss(&self, logits: &Tensor) -> Result<Tensor> {
        let (rows, seq_len) = self.targets.dims2()?;
        let vocab = match *logits.dims() {
            [first, second, vocab] if (first, second) == (rows, seq_len) => vocab,
            [slots, vocab] if slots == rows * seq_len => vocab,
            ref dims => bail!("the logits are {dims:?}; this batch needs [{rows}, {seq_len}, vocab]"),
        };
        let CountedTargets { count, largest, ref indexes } = self.counted;
        if largest >= vocab as i64 {
            bail!(
                "a target is {largest}, but the logits cover only {vocab} tokens; \
                 enlarge the model's vocabulary, or set vocab_size to find the shard at fault"
            );
        }
        let dtype = if logits.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let mut logits = logits.reshape((rows * seq_len, vocab))?;
        let mut targets = self.targets.reshape((rows * seq_len, 1))?;
        if count == 0 {
            // The result is 0, but it is computed from the logits so that every weight gets a gradient of 0.
            let never = Tensor::zeros(logits.shape(), DType::U8, logits.device())?;
            return never.where_cond(&logits, &logits.zeros_like()?)?.to_dtype(dtype)?.sum_all();
        }
        if let Some(indexes) = indexes {
            logits = logits.index_select(indexes, 0)?;
            targets = targets.index_select(indexes, 0)?;
        }
        let logits = logits.to_dtype(dtype)?;
        // Subtracting each row's maximum keeps `exp` from overflowing. It cancels out, so it needs no
        // gradient.
        let shifted = logits.broadcast_sub(&logits.detach().max_keepdim(1)?)?;
        (shifted.exp()?.sum_keepdim(1)?.log()? - shifted.gather(&targets, 1)?)?.sum_all()
    }
}
