//! Worker threads affect when batches arrive, but never what they hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokenfeed::pool::{Pool, Producer, Worker};
use tokenfeed::{BoxError, Config, Error, Extra, Loader};

use crate::support::{Random, refused, rows, small, take, with};

fn config(workers: usize) -> Config {
    small().path((0..3000u16).collect::<Vec<_>>()).workers(workers).prefetch(2).build()
}

fn until_full(loader: &Loader, depth: usize) {
    while loader.stats().queue_depth < depth {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn any_number_of_workers_gives_the_same_batches_under_random_delays() {
    for order in crate::model::ORDERS {
        let run = |workers: usize| {
            let config = with(&config(workers), &format!("order={order} partitions=3 block_size=5"));
            let loader = Loader::open(&config).unwrap().with_transform(move |batch| {
                let delay = Random::new(batch.step() * 8 + workers as u64).between(0, 600);
                std::thread::sleep(Duration::from_micros(delay as u64));
                Ok(())
            });
            take(&mut loader.unwrap(), 150)
        };
        let expected = take(
            &mut Loader::open(&with(&config(0), &format!("order={order} partitions=3 block_size=5")))
                .unwrap(),
            150,
        );
        [0, 1, 2, 7]
            .into_iter()
            .for_each(|workers| assert_eq!(run(workers), expected, "{order}, {workers} workers"));
    }
}

#[test]
fn an_error_or_a_panic_arrives_at_its_step_and_holds_the_checkpoint_there() {
    for (workers, panics) in [(0, false), (0, true), (3, false), (3, true)] {
        let fail = move |step| {
            if panics { panic!("broke at {step}") } else { Err(format!("broke at {step}").into()) }
        };
        let loader = Loader::open(&config(workers)).unwrap();
        let mut loader =
            loader.with_transform(move |batch| if batch.step() == 7 { fail(7) } else { Ok(()) }).unwrap();
        assert_eq!(take(&mut loader, 7).len(), 14);
        let error = loader.next().unwrap().unwrap_err();
        assert_eq!(matches!(error, Error::Panic { step: 7, .. }), panics);
        refused(Err::<(), _>(error), &["step 7", "broke at 7"]);
        assert!(loader.next().is_none() && loader.nth(3).is_none());
        assert_eq!(loader.checkpoint().step(), 7);
        loader.seek(8).unwrap();
        assert_eq!(take(&mut loader, 1), rows(&loader.stream().batch(8).unwrap()));
    }
}

/// A producer that is quick enough for threads to share out their workers, but for a stall now and then.
struct Quick {
    /// The item at which it fails.
    last: u64,
}

impl Producer for Quick {
    type Item = u64;
    /// The item that this worker has to fill next, once it has filled one, and its stride.
    type State = (Option<u64>, u64);

    fn new_item(&self) -> u64 {
        0
    }

    fn new_state(&self, worker: &Worker) -> Self::State {
        (None, worker.stride())
    }

    fn fill(&self, index: u64, item: &mut u64, (next, stride): &mut Self::State) -> Result<(), BoxError> {
        assert_eq!(next.replace(index + *stride).unwrap_or(index), index, "a worker skipped an item");
        if index % 5003 == 5002 {
            std::thread::sleep(Duration::from_millis(5));
        }
        *item = 3 * index;
        if index >= self.last { Err("too far".into()) } else { Ok(()) }
    }
}

#[test]
fn items_and_errors_keep_their_order_whichever_thread_fills_them() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for (workers, prefetch, waits) in
        [(cores, 1, false), (cores + 1, 4, false), (8 * cores, 2, false), (3 * cores, 2, true)]
    {
        let mut pool = Pool::new(Quick { last: 30_000 }, 7..u64::MAX, workers.min(1024), prefetch).unwrap();
        for first in [7, 20_000] {
            pool.seek(first).unwrap();
            for index in first..30_000 {
                while waits && !pool.wait(Duration::from_millis(3)) {}
                assert_eq!(*pool.next().unwrap().unwrap(), 3 * index);
                // However many threads sleep, a consumer that pauses finds full queues.
                while index == 25_000 && pool.queued() < workers.min(1024) * prefetch {
                    std::thread::yield_now();
                }
            }
            refused(pool.next().unwrap(), &["step 30000", "too far"]);
        }
    }
}

#[test]
fn a_timed_wait_returns_while_a_fill_hangs() {
    let (release, hang) = std::sync::mpsc::channel::<()>();
    let hang = std::sync::Mutex::new(hang);
    let loader = Loader::open(&config(16)).unwrap().with_transform(move |batch| {
        if batch.step() == 2000 {
            hang.lock().unwrap().recv()?;
        }
        Ok(())
    });
    let mut loader = loader.unwrap();
    while loader.step() < 2000 {
        if loader.wait(Duration::from_millis(1)) {
            loader.next().unwrap().unwrap();
        }
    }
    assert!(!loader.wait(Duration::from_millis(20)));
    release.send(()).unwrap();
    assert_eq!(loader.next().unwrap().unwrap().step(), 2000);
}

#[test]
fn dropping_a_loader_with_full_queues_ends_its_threads() {
    struct CountsExit(Arc<AtomicU64>);
    impl Drop for CountsExit {
        fn drop(&mut self) {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }
    thread_local!(static ON_EXIT: std::cell::OnceCell<CountsExit> = const { std::cell::OnceCell::new() });

    let exits = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&exits);
    let loader = Loader::open(&config(7)).unwrap().with_transform(move |_| {
        ON_EXIT.with(|cell| _ = cell.get_or_init(|| CountsExit(Arc::clone(&counter))));
        Ok(())
    });
    let loader = loader.unwrap();
    until_full(&loader, 14);
    assert_eq!(exits.load(Ordering::SeqCst), 0);
    drop(loader);
    assert_eq!(exits.load(Ordering::SeqCst), 7);
}

#[test]
fn a_consumer_that_keeps_1000_batches_is_not_blocked_and_sees_none_overwritten() {
    for workers in [0, 2] {
        let mut loader = Loader::open(&config(workers)).unwrap();
        let kept: Vec<_> = loader.by_ref().take(1000).map(Result::unwrap).collect();
        take(&mut loader, 100);
        let stream = loader.stream().clone();
        drop(loader);
        kept.iter().for_each(|batch| assert_eq!(rows(batch), rows(&stream.batch(batch.step()).unwrap())));
    }
}

#[test]
fn buffers_are_aligned_recycled_and_counted() {
    let mut loader = Loader::open(&config(2)).unwrap();
    let address = |batch: tokenfeed::Result<tokenfeed::Batch>| batch.unwrap().ids_slice().as_ptr().addr();
    let addresses: std::collections::BTreeSet<_> = loader.by_ref().take(500).map(address).collect();
    assert!(addresses.len() <= 8 && addresses.iter().all(|address| address % 64 == 0), "{addresses:x?}");
    until_full(&loader, 4);
    let stats = loader.stats();
    assert_eq!((stats.batches, stats.tokens, stats.queue_depth), (500, 4000, 4));
    assert!((4 * 128..=8 * 136).contains(&stats.bytes_held), "{stats:?}");
}

#[test]
fn skipping_fills_nothing_in_between() {
    let filled = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&filled);
    let loader = Loader::open(&config(2)).unwrap().with_transform(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    let stream = tokenfeed::Stream::open(&config(0)).unwrap();
    let batch = loader.unwrap().skip(10usize.pow(15)).map(Result::unwrap).next().unwrap();
    assert_eq!(rows(&batch), rows(&stream.batch(10u64.pow(15)).unwrap()));
    assert!(filled.load(Ordering::Relaxed) < 20);
}

#[test]
fn a_transform_starts_on_the_workers_and_the_labels_follow_it() {
    let mut config = config(2);
    config.extras = vec![Extra::Labels, Extra::LossMask];
    let loader = Loader::open(&config).unwrap().with_transform(|batch| {
        assert!(std::thread::current().name().unwrap().starts_with("tokenfeed-"));
        let position = batch.row_position(1);
        let (mut ids, mut targets) = batch.arrays_mut();
        (ids[[1, 0]], targets[[1, 0]]) = (position as i64, -100);
        Ok(())
    });
    let row = take(&mut loader.unwrap(), 3).remove(5);
    assert_eq!((row.ids[0], row.labels[1], row.loss_mask), (5, -100, vec![0, 1, 1, 1]));
}

#[test]
fn the_types_can_cross_threads() {
    fn shared<T: Send + Sync + 'static>(_: &T) {}
    let mut loader = Loader::open(&config(1)).unwrap();
    shared(loader.stream());
    assert!(loader.wait(Duration::from_secs(600)));
    let batch = loader.next().unwrap();
    shared(&batch);
    assert_eq!(std::thread::spawn(move || (batch.unwrap().step(), loader.step())).join().unwrap(), (0, 1));
}
