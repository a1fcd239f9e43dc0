use crate::generate::Sampling;

const END: u32 = 4;
const PLAIN: Sampling = Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, min_length: 0, max_length: 4000 };

fn generate(sampling: Sampling, probabilities: [f32; 5]) -> Vec<u32> {
    sampling.generate(vec![END], END, 1, |_| Ok::<_, ()>(probabilities.map(f32::ln).into())).unwrap()
}

#[test]
fn tokens_come_as_often_as_temperature_top_k_and_top_p_say() {
    for (sampling, weights) in [
        (PLAIN, [1.0, 4.0, 2.0, 3.0]),
        (Sampling { temperature: 0.5, ..PLAIN }, [1.0, 16.0, 4.0, 9.0]),
        (Sampling { temperature: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]),
        (Sampling { top_k: 2, ..PLAIN }, [0.0, 4.0, 0.0, 3.0]),
        (Sampling { top_p: 0.75, ..PLAIN }, [0.0, 4.0, 2.0, 3.0]),
        (Sampling { top_p: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]),
        (Sampling { top_k: 3, top_p: 0.75, ..PLAIN }, [0.0, 4.0, 0.0, 3.0]),
    ] {
        let tokens = generate(sampling, [0.1, 0.4, 0.2, 0.3, 0.0]);
        assert_eq!(tokens.len(), 4000);
        for (token, weight) in (0..).zip(weights) {
            let share = tokens.iter().filter(|&&drawn| drawn == token).count() as f64 / 4000.0;
            let slack = if weight == 0.0 { 0.0 } else { 0.03 };
            assert!((share - weight / weights.iter().sum::<f64>()).abs() <= slack, "{weights:?}: {share}");
        }
    }
}

#[test]
fn the_end_token_stops_the_text_but_not_before_the_minimum_length() {
    for min_length in [0, 1, 25] {
        let tokens = generate(Sampling { min_length, top_k: 1, ..PLAIN }, [0.0, 0.0, 0.1, 0.0, 0.9]);
        assert_eq!(tokens, vec![2; min_length]);
    }
}

#[test]
fn the_model_sees_the_prompt_and_what_it_has_written() {
    let successor = |tokens: &[u32]| Ok::<_, ()>((0..5).map(|n| f32::from(n == tokens.len())).collect());
    let greedy = Sampling { temperature: 0.0, ..PLAIN };
    assert_eq!(greedy.generate(vec![0], END, 0, successor), Ok(vec![1, 2, 3]));
}
