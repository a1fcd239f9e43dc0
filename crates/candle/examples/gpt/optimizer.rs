//! AdamW with state that can be saved. `candle_nn::AdamW` keeps its moments private, so a run resumed with
//! it would start them again from zero.

use std::collections::{BTreeMap, HashMap};

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var, bail};

const BETAS: (f64, f64) = (0.9, 0.99);
const WEIGHT_DECAY: f64 = 0.1;
const WARM_UP_STEPS: f64 = 10.0;

/// Each weight, with its first and second moment.
pub struct AdamW(BTreeMap<String, [Var; 3]>);

impl AdamW {
    pub fn new(weights: &BTreeMap<String, Var>) -> Result<Self> {
        let slot = |(name, weight): (&String, &Var)| {
            let zeros = || Var::zeros(weight.shape(), weight.dtype(), weight.device());
            Ok((name.clone(), [weight.clone(), zeros()?, zeros()?]))
        };
        weights.iter().map(slot).collect::<Result<_>>().map(Self)
    }

    /// The loader's `step` drives the warm-up and the bias correction, so there is no counter to save.
    pub fn step(&self, gradients: &GradStore, step: u64, learning_rate: f64) -> Result<()> {
        let count = (step + 1) as f64;
        let rate = learning_rate * (count / WARM_UP_STEPS).min(1.0);
        for [weight, first, second] in self.0.values() {
            let Some(gradient) = gradients.get(weight) else { continue };
            first.set(&((first.as_tensor() * BETAS.0)? + (gradient * (1.0 - BETAS.0))?)?)?;
            second.set(&((second.as_tensor() * BETAS.1)? + (gradient.sqr()? * (1.0 - BETAS.1))?)?)?;
            let spread = ((second.as_tensor() / (1.0 - BETAS.1.powf(count)))?.sqrt()? + 1e-8)?;
            let change = (first.div(&spread)? * (rate / (1.0 - BETAS.0.powf(count))))?;
            let decay = if weight.rank() > 1 { rate * WEIGHT_DECAY } else { 0.0 };
            weight.set(&((weight.as_tensor() * (1.0 - decay))? - change)?)?;
        }
        Ok(())
    }

    fn named(&self) -> impl Iterator<Item = (String, &Var)> {
        self.0.iter().flat_map(|(name, vars)| {
            ["model", "adam.first", "adam.second"].map(|part| format!("{part}.{name}")).into_iter().zip(vars)
        })
    }

    /// The weights and their moments.
    pub fn state(&self) -> HashMap<String, Tensor> {
        self.named().map(|(name, var)| (name, var.as_tensor().clone())).collect()
    }

    /// Sets the weights and their moments.
    pub fn restore(&self, state: &HashMap<String, Tensor>) -> Result<()> {
        let fits = |(name, var): (String, &Var)| state.get(&name).map(Tensor::shape) == Some(var.shape());
        if state.len() != self.named().count() || !self.named().all(fits) {
            bail!("it holds another model; give the same sizes as before, or start a new run elsewhere");
        }
        self.named().try_for_each(|(name, var)| var.set(&state[&name]))
    }
}
