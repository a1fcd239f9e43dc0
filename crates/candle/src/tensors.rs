//! A batch on a device, and its cross-entropy.

use candle_core::{DType, Device, Result, Tensor, WithDType, bail};
use tokenfeed::ndarray::ArrayView2;
use tokenfeed::{Batch, Element};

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
    /// The token to predict at each place, or the batch's `ignore_index`.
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
    counted: Counted,
}

/// Which targets count, found on the host so that the loss never waits for the device.
#[derive(Clone, Debug)]
struct Counted {
    count: usize,
    largest: i64,
    /// Their places in the flattened batch, unless that is all or none of them.
    places: Option<Tensor>,
}

impl<T: Element + WithDType> ToTensors for Batch<T> {
    fn to_tensors(&self, device: &Device) -> Result<Tensors> {
        let (targets, ignored) = (self.targets_slice(), self.ignore_index());
        let count = self.target_count();
        let largest = targets.iter().filter(|&&target| target != ignored).max();
        let places = (0..).zip(targets).filter(|&(_, &target)| target != ignored).map(|(place, _)| place);
        let places = (0 < count && count < targets.len()).then(|| Tensor::from_iter::<u32>(places, device));
        let extra = |view: Option<ArrayView2<'_, T>>| view.map(|view| upload(view, device)).transpose();
        let edges = |edges: &[i32]| Tensor::from_iter(edges.iter().map(|&edge| edge as u32), device);
        Ok(Tensors {
            ids: upload(self.ids(), device)?,
            targets: upload(self.targets(), device)?,
            position_ids: extra(self.position_ids())?,
            segment_ids: extra(self.segment_ids())?,
            cu_seqlens: self.cu_seqlens().map(edges).transpose()?,
            max_seqlen: self.max_seqlen(),
            loss_mask: self.loss_mask().map(|view| upload(view, device)).transpose()?,
            labels: extra(self.labels())?,
            counted: Counted {
                count,
                largest: largest.map_or(-1, |&target| target.into()),
                places: places.transpose()?,
            },
        })
    }
}

fn upload<T: WithDType>(view: ArrayView2<'_, T>, device: &Device) -> Result<Tensor> {
    let values = view.to_slice().expect("a batch's arrays are contiguous");
    if T::DTYPE == DType::I32 {
        let wide = Tensor::from_slice(values, view.dim(), &Device::Cpu)?.to_dtype(DType::I64)?;
        return wide.to_device(device);
    }
    Tensor::from_slice(values, view.dim(), device)
}

impl Tensors {
    /// How many targets count. It can be 0.
    pub fn target_count(&self) -> usize {
        self.counted.count
    }

    /// The mean cross-entropy of the targets that count, as a scalar; 0 if there are none.
    ///
    /// `logits` is `[batch_size, seq_len, vocab]` or `[batch_size × seq_len, vocab]`. Those at ignored places
    /// reach neither the loss nor its gradient, even if they are NaN. Half precision is widened to `f32`.
    pub fn loss(&self, logits: &Tensor) -> Result<Tensor> {
        self.summed_loss(logits)? / self.counted.count.max(1) as f64
    }

    /// Like [`loss`](Self::loss), but the sum. Over several batches, add these up and divide by the total
    /// [`target_count`](Self::target_count): a mean of means would favour the batches with few targets.
    pub fn summed_loss(&self, logits: &Tensor) -> Result<Tensor> {
        let (rows, seq_len) = self.targets.dims2()?;
        let vocab = match *logits.dims() {
            [first, second, vocab] if (first, second) == (rows, seq_len) => vocab,
            [places, vocab] if places == rows * seq_len => vocab,
            ref dims => bail!("the logits are {dims:?}; this batch needs [{rows}, {seq_len}, vocab]"),
        };
        let Counted { count, largest, ref places } = self.counted;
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
            // Still a function of the logits, so that every weight gets its gradient of zero.
            let never = Tensor::zeros(logits.shape(), DType::U8, logits.device())?;
            return never.where_cond(&logits, &logits.zeros_like()?)?.to_dtype(dtype)?.sum_all();
        }
        if let Some(places) = places {
            (logits, targets) = (logits.index_select(places, 0)?, targets.index_select(places, 0)?);
        }
        let logits = logits.to_dtype(dtype)?;
        // The shift cancels out, so it needs no gradient.
        let shifted = logits.broadcast_sub(&logits.detach().max_keepdim(1)?)?;
        (shifted.exp()?.sum_keepdim(1)?.log()? - shifted.gather(&targets, 1)?)?.sum_all()
    }
}
