use candle_core::{DType, Device, Tensor, Var};
use tokenfeed::{Batch, Config, Extra, Layout, Order, Stream};
use tokenfeed_candle::ToTensors;

const CPU: &Device = &Device::Cpu;

/// Three documents that end in 7, one a row: seven of the twelve targets count.
fn documents() -> Stream {
    let config = Config::builder()
        .path(vec![1u8, 2, 3, 7, 4, 7, 5, 6, 1, 7])
        .eos_id(7)
        .layout(Layout::Documents)
        .order(Order::Sequential)
        .extras([Extra::PositionIds, Extra::SegmentIds, Extra::CuSeqlens, Extra::LossMask, Extra::Labels]);
    let cache = env!("CARGO_TARGET_TMPDIR");
    Stream::open(&config.cache_dir(cache).seq_len(4).batch_size(3).build()).unwrap()
}

fn packed(tokens: Vec<i32>) -> Batch {
    let config = Config::builder().path(tokens).order(Order::Sequential).seq_len(4).batch_size(3).build();
    Stream::open(&config).unwrap().batch(0).unwrap()
}

/// `[3, 4, 8]`, and NaN wherever the batch's target is ignored.
fn logits(batch: &Batch) -> Var {
    let logit =
        |at: usize| if batch.targets_slice()[at / 8] < 0 { f32::NAN } else { (at as f32).sin() * 3.0 };
    Var::from_vec((0..96).map(logit).collect(), (3, 4, 8), CPU).unwrap()
}

fn flat(tensor: &Tensor) -> Vec<f64> {
    tensor.flatten_all().unwrap().to_dtype(DType::F64).unwrap().to_vec1().unwrap()
}

#[test]
fn the_tensors_hold_the_batch_and_its_extras() {
    let batch = documents().batch(0).unwrap();
    let tensors = batch.to_tensors(CPU).unwrap();
    assert_eq!(tensors.ids.to_vec2::<i64>().unwrap(), [[1, 2, 3, 7], [4, 7, 0, 0], [5, 6, 1, 7]]);
    assert_eq!(tensors.extra(Extra::SegmentIds).unwrap().to_vec2::<i64>().unwrap()[1], [1, 1, 0, 0]);
    for (tensor, view) in [
        (Some(tensors.targets), Some(batch.targets())),
        (tensors.position_ids, batch.position_ids()),
        (tensors.segment_ids, batch.segment_ids()),
        (tensors.labels, batch.labels()),
    ] {
        assert_eq!(tensor.unwrap().to_vec2::<i64>().unwrap().concat(), view.unwrap().as_slice().unwrap());
    }
    assert_eq!(tensors.loss_mask.unwrap().to_vec2::<u8>().unwrap()[1], [1, 0, 0, 0]);
    assert_eq!(tensors.cu_seqlens.unwrap().to_vec1::<u32>().unwrap(), [0, 4, 6, 8, 12]);
    assert_eq!(tensors.max_seqlen, Some(4));
}

#[test]
fn ignored_targets_add_nothing_to_the_loss_or_its_gradient() {
    let (all, none) = (packed((0..13).map(|token| token % 8).collect()), packed(vec![-100; 13]));
    for (batch, count) in [(documents().batch(0).unwrap(), 7), (all, 12), (none, 0)] {
        let (tensors, logits) = (batch.to_tensors(CPU).unwrap(), logits(&batch));
        assert_eq!(tensors.target_count(), count);

        let (mut sum, mut gradient) = (0.0, vec![0.0; 96]);
        for (place, row) in flat(&logits).chunks(8).enumerate() {
            let Ok(target) = usize::try_from(batch.targets_slice()[place]) else { continue };
            let total: f64 = row.iter().map(|logit| logit.exp()).sum();
            sum += total.ln() - row[target];
            for (token, logit) in row.iter().enumerate() {
                gradient[place * 8 + token] =
                    (logit.exp() / total - f64::from(token == target)) / count as f64;
            }
        }

        let loss = tensors.loss(&logits).unwrap();
        assert!((flat(&loss)[0] - sum / count.max(1) as f64).abs() < 1e-5, "{count} targets");
        assert!((flat(&tensors.summed_loss(&logits).unwrap())[0] - sum).abs() < 1e-4);
        let found = flat(loss.backward().unwrap().get(&logits).unwrap());
        assert!(found.iter().zip(gradient).all(|(a, b)| (a - b).abs() < 1e-6), "{count} targets: {found:?}");
    }
}

#[test]
fn with_nothing_ignored_the_loss_is_candles_own_in_any_precision() {
    let batch = packed((0..13).map(|token| token * 3 % 8).collect());
    let tensors = batch.to_tensors(CPU).unwrap();
    for dtype in [DType::BF16, DType::F16, DType::F32, DType::F64] {
        let logits = (logits(&batch).flatten_to(1).unwrap() * 100.0).unwrap().to_dtype(dtype).unwrap();
        let (wide, targets) = (logits.to_dtype(DType::F64).unwrap(), tensors.targets.flatten_all().unwrap());
        let expected = flat(&candle_nn::loss::cross_entropy(&wide, &targets).unwrap())[0];
        assert!((flat(&tensors.loss(&logits).unwrap())[0] / expected - 1.0).abs() < 1e-6, "{dtype:?}");
    }
}

#[test]
fn every_element_type_can_be_embedded_and_gives_the_same_loss() {
    let stream = documents();
    let batch = stream.batch(0).unwrap();
    let (logits, table) = (logits(&batch), Tensor::arange(0f32, 8.0, CPU).unwrap().unsqueeze(1).unwrap());
    let expected = batch.to_tensors(CPU).unwrap();
    for tensors in [
        stream.cast::<u32>().unwrap().batch(0).unwrap().to_tensors(CPU).unwrap(),
        stream.cast::<i32>().unwrap().batch(0).unwrap().to_tensors(CPU).unwrap(),
    ] {
        assert_eq!(flat(&table.embedding(&tensors.ids.flatten_all().unwrap()).unwrap()), flat(&expected.ids));
        assert_eq!(flat(&tensors.loss(&logits).unwrap()), flat(&expected.loss(&logits).unwrap()));
    }
}

#[test]
fn logits_that_do_not_fit_the_batch_are_refused() {
    let tensors = documents().batch(0).unwrap().to_tensors(CPU).unwrap();
    for (shape, message) in [((4, 3, 8), "needs [3, 4, vocab]"), ((3, 4, 7), "a target is 7")] {
        let error = tensors.loss(&Tensor::zeros(shape, DType::F32, CPU).unwrap()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
