use burn::data::dataloader::DataLoader;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::prelude::{Device, Int, Tensor, TensorData};
use burn::tensor::{DType, Tolerance};
use tokenfeed::{Config, Stream};
use tokenfeed_burn::{TokenBatch, TokenLoader};

/// One row of four places.
fn batch(tokens: [i32; 5], device: &Device) -> TokenBatch {
    let stream = Stream::open(&Config::builder().path(tokens.to_vec()).seq_len(4).build()).unwrap();
    TokenLoader::training(stream, 1, device).unwrap().iter().next().unwrap().unwrap()
}

/// `[1, 4, 6]`, and NaN at the places that do not count.
fn logits(counted: &[i32], device: &Device) -> Tensor<3> {
    let logit = |at: i32| if counted.contains(&(at / 6)) { (at as f32).cos() * 3.0 } else { f32::NAN };
    Tensor::from_data(TensorData::new((0..24).map(logit).collect(), [1, 4, 6]), device)
}

#[test]
fn the_loss_and_its_gradient_are_burns_own_over_the_targets_that_count() {
    let device = &Device::flex().autodiff();
    for (tokens, counted) in [([1, 5, 0, 3, 2], &[0, 1, 2, 3][..]), ([1, 5, 2, -100, -100], &[0, 1])] {
        let (batch, logits) = (batch(tokens, device), logits(counted, device).require_grad());
        assert_eq!(batch.target_count(), counted.len());
        let places = Tensor::<1, Int>::from_data(counted, device);
        let expected = CrossEntropyLossConfig::new().init(device).forward(
            logits.clone().reshape([4, 6]).select(0, places.clone()),
            batch.targets.clone().reshape([4]).select(0, places),
        );
        let results =
            |loss: Tensor<1>| (logits.grad(&loss.backward()).unwrap().into_data(), loss.into_data());
        let (expected, found) = (results(expected), results(batch.loss(logits.clone())));
        found.0.assert_approx_eq::<f32>(&expected.0, Tolerance::absolute(1e-6));
        found.1.assert_approx_eq::<f32>(&expected.1, Tolerance::absolute(1e-6));
        assert!(found.0.iter::<f32>().chain(found.1.iter()).all(f32::is_finite));
    }
}

#[test]
fn an_edited_loss_mask_gives_the_mean_of_the_targets_that_are_left() {
    let device = &Device::flex();
    let (mut edited, shorter) = (batch([1, 5, 0, 3, -100], device), batch([1, 5, 0, -100, -100], device));
    edited.loss_mask = Tensor::<2, Int>::from_data([[1, 1, 0, 1]], device).bool();
    assert_eq!(edited.target_count(), 2);
    assert_eq!(
        edited.loss(logits(&[0, 1], device)).into_data(),
        shorter.loss(logits(&[0, 1], device)).into_data()
    );
}

#[test]
fn a_batch_with_no_target_has_zero_loss_and_gradient() {
    let device = &Device::flex().autodiff();
    let logits = logits(&[], device).require_grad();
    let loss = batch([-100; 5], device).loss(logits.clone());
    assert!(logits.grad(&loss.backward()).unwrap().into_data().iter::<f32>().all(|value| value == 0.0));
    assert_eq!(loss.into_scalar::<f32>(), 0.0);
}

#[test]
fn half_precision_is_summed_in_single() {
    let device = &Device::flex();
    let (batch, half) = (batch([1, 5, 0, 3, 2], device), logits(&[0, 1, 2, 3], device).cast(DType::BF16));
    assert_eq!(batch.loss(half.clone()).into_data(), batch.loss(half.cast(DType::F32)).into_data());
}

#[test]
#[should_panic(expected = "this batch needs [1, 4, 7 or more]")]
fn too_small_a_vocabulary_is_named() {
    let device = &Device::flex();
    let _ = batch([1, 6, 0, 3, 2], device).loss(logits(&[], device));
}
