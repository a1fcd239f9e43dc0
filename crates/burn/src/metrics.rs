//! A step's output for burn's trainer, and metrics in which every target that counts has the same weight.

use burn::tensor::{ExecutionError, Int, Tensor, TensorReadError};
use burn::train::ItemLazy;
use burn::train::metric::{
    Adaptor, Metric, MetricAttributes, MetricMetadata, MetricName, Numeric, NumericAttributes, NumericEntry,
    SerializedEntry,
};

use crate::TokenBatch;

/// What a training or validation step gives to burn. It holds a few numbers, and not the logits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenOutput {
    /// [`TokenBatch::loss`], to call `backward` on.
    pub loss: Tensor<1>,
    summed_loss: Tensor<1>,
    correct: Tensor<1, Int>,
    counted: Tensor<1, Int>,
}

impl TokenBatch {
    /// The loss of `logits`, with what the metrics need. It panics as [`loss`](Self::loss) does.
    pub fn output(&self, logits: Tensor<3>) -> TokenOutput {
        let summed_loss = self.summed_loss(logits.clone());
        let is_correct = logits.detach().argmax(2).squeeze_dim::<2>(2).equal(self.targets.clone());
        TokenOutput {
            loss: self.share_of_update(summed_loss.clone()),
            summed_loss,
            correct: is_correct.bool_and(self.counted()).int().sum(),
            counted: self.counted().int().sum(),
        }
    }
}

impl ItemLazy for TokenOutput {
    fn sync(self) -> Result<Self, ExecutionError> {
        self.loss.device().flush()?;
        Ok(Self {
            loss: self.loss.without_autodiff(),
            summed_loss: self.summed_loss.without_autodiff(),
            correct: self.correct.without_autodiff(),
            counted: self.counted.without_autodiff(),
        })
    }
}

impl Adaptor<Self> for TokenOutput {
    fn adapt(&self) -> Self {
        self.clone()
    }
}

/// A mean over the targets that count. It has the name of burn's own metric, so early stopping and the choice of the best
/// checkpoint work as usual.
#[derive(Clone, Debug)]
pub struct TargetMetric {
    kind: Kind,
    batch: Sum,
    epoch: Sum,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Loss,
    Accuracy,
    Perplexity,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    total: f64,
    targets: usize,
}

impl TargetMetric {
    /// The mean cross-entropy.
    pub fn loss() -> Self {
        Self::new(Kind::Loss)
    }

    /// The percentage of targets that have the largest logit.
    pub fn accuracy() -> Self {
        Self::new(Kind::Accuracy)
    }

    /// `e` to the power of the mean cross-entropy.
    pub fn perplexity() -> Self {
        Self::new(Kind::Perplexity)
    }

    fn new(kind: Kind) -> Self {
        Self { kind, batch: Sum::default(), epoch: Sum::default() }
    }

    fn value_of(&self, Sum { total, targets }: Sum) -> f64 {
        let mean = total / targets.max(1) as f64;
        match self.kind {
            Kind::Loss => mean,
            Kind::Accuracy => 100.0 * mean,
            Kind::Perplexity => mean.exp(),
        }
    }

    fn entry(&self, sum: Sum) -> NumericEntry {
        NumericEntry::Aggregated { aggregated_value: self.value_of(sum), count: sum.targets }
    }

    fn serialized(&self, entry: NumericEntry) -> SerializedEntry {
        let shown =
            format!("epoch {:.2} - batch {:.2}", self.value_of(self.epoch), self.value_of(self.batch));
        SerializedEntry::new(shown, entry.serialize())
    }
}

impl Metric for TargetMetric {
    type Input = TokenOutput;

    fn name(&self) -> MetricName {
        format!("{:?}", self.kind).into()
    }

    fn attributes(&self) -> MetricAttributes {
        let is_accuracy = self.kind == Kind::Accuracy;
        NumericAttributes { unit: is_accuracy.then(|| "%".into()), higher_is_better: is_accuracy }.into()
    }

    fn update(
        &mut self,
        output: &TokenOutput,
        _: &MetricMetadata,
    ) -> Result<SerializedEntry, TensorReadError> {
        let total = match self.kind {
            Kind::Accuracy => output.correct.clone().try_into_scalar::<i64>()? as f64,
            Kind::Loss | Kind::Perplexity => output.summed_loss.clone().try_into_scalar()?,
        };
        self.batch = Sum { total, targets: output.counted.clone().try_into_scalar::<i64>()? as usize };
        self.epoch =
            Sum { total: self.epoch.total + total, targets: self.epoch.targets + self.batch.targets };
        Ok(self.serialized(self.entry(self.batch)))
    }

    fn compute(&mut self) -> Result<SerializedEntry, TensorReadError> {
        Ok(self.serialized(self.final_value()))
    }

    fn clear(&mut self) {
        *self = Self::new(self.kind);
    }
}

impl Numeric for TargetMetric {
    fn value(&self) -> Option<NumericEntry> {
        Some(self.entry(self.batch))
    }

    fn running_value(&self) -> Option<NumericEntry> {
        Some(self.entry(self.epoch))
    }

    fn final_value(&self) -> NumericEntry {
        NumericEntry::Final(self.value_of(self.epoch))
    }
}
