//! Sources on a web server. Buckets differ only in their listings and keys, which need a real store.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shard_reader::internal::{Scratch, TokenAccess, fingerprints};
use shard_reader::{Io, Source, Store};

use crate::support::{Random, Site, as_child, gzip, says, tokens, visit, wide};
use crate::web_server::{Reply, Server};

/// The tokens in a page of the cache.
const PAGE: usize = 2048;

/// A server with one file of `len` tokens, and a site whose source it is.
fn serve(len: usize) -> (Server, Site, Vec<u16>) {
    let (server, mut site, stored) = (Server::new(), Site::new(), Random(len as u64).tokens(len));
    site.pick(&server.put("data/a.bin", bytemuck::cast_slice(&stored)));
    (server, site, stored)
}

#[track_caller]
fn check(source: &Source, stored: &[u16], start: usize, len: usize) {
    let read = visit(source, start as u64, len, &mut Scratch::default()).unwrap();
    assert!(read == stored[start..][..len], "{len} tokens from {start} differ");
}

fn check_randomly(source: &Source, stored: &[u16], seed: u64, count: usize) {
    let mut random = Random(seed);
    for _ in 0..count {
        let start = random.below(stored.len());
        let longest = [10, 3 * PAGE, 40 * PAGE][random.below(3)];
        let len = random.below(longest.min(stored.len() - start)) + 1;
        match random.below(3) {
            0 => TokenAccess::of(source).advise(start as u64..(start + len) as u64),
            _ => check(source, stored, start, len),
        }
    }
}

fn cache_bytes(site: &Site) -> u64 {
    let files = fs::read_dir(site.root().join("cache")).into_iter().flatten();
    files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

#[test]
fn any_cache_size_gives_the_stored_tokens_and_is_kept_to() {
    let (_server, mut site, stored) = serve(300_001);
    for (size, io) in
        [(u64::MAX, Io::Mmap), (200_000, Io::Auto), (17_000, Io::Read), (13_000, Io::Read), (0, Io::Auto)]
    {
        (site.store.cache_size, site.store.io) = (Some(size), io);
        let source = site.open();
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let (source, stored) = (&source, &stored);
                scope.spawn(move || check_randomly(source, stored, seed, 60));
            }
        });
        assert!(size == 0 || cache_bytes(&site) <= size);
    }
}

#[test]
fn objects_of_any_size_and_format_read_and_print_like_local_files() {
    let (server, mut local, mut remote) = (Server::new(), Site::new(), Site::new());
    let raw = |len| bytemuck::cast_slice(&Random(1).tokens(len)).to_vec();
    let text: String = Random(2).tokens(40_000).iter().map(|token| format!("{token}\n")).collect();
    let files = [
        ("0.bin", raw(0)),
        ("one token.bin", raw(1)),
        ("page.bin", raw(PAGE)),
        ("more.bin", raw(PAGE + 1)),
        ("packed.bin.gz", gzip(&raw(90_000))),
        ("ids.txt", text.into_bytes()),
    ];
    local.options.path = files.iter().map(|(name, bytes)| local.write(name, bytes).into()).collect();
    remote.options.path = files.iter().map(|(name, bytes)| server.put(name, bytes).into()).collect();
    let (local, remote) = (local.open(), remote.open());
    assert!(tokens(&remote).unwrap() == tokens(&local).unwrap());
    assert_eq!(fingerprints(&remote, 5..100_000).unwrap(), fingerprints(&local, 5..100_000).unwrap());
    assert_eq!(remote.shards()[1].name(), "one token.bin");
    assert!(TokenAccess::of(&remote).is_cold(0));
}

#[test]
fn passing_faults_change_nothing_and_a_cut_body_goes_on_where_it_stopped() {
    let (server, site, stored) = serve(400_000);
    let faults = [Reply::Close, Reply::CutBody, Reply::Status(429), Reply::Status(500), Reply::Status(503)];
    let mut random = Random(3);
    server.reply(move |_| faults.get(random.below(20)).copied().unwrap_or(Reply::Serve));
    check_randomly(&site.open(), &stored, 4, 150);

    let (server, site, stored) = serve(400_000);
    let (source, mut cuts) = (site.open(), 0..3);
    server.forget();
    server.reply(move |_| cuts.next().map_or(Reply::Serve, |_| Reply::CutBody));
    check(&source, &stored, PAGE, 64 * PAGE);
    let state = server.state();
    assert_eq!((state.log.len(), state.sent), (4, 2 * 64 * PAGE));
}

#[test]
fn advice_is_fetched_once_with_many_requests_in_flight_and_a_read_goes_ahead_of_it() {
    let (server, site, stored) = serve(2000 * PAGE);
    let source = site.open();
    server.forget();
    // Every second page is advised, and only the last of them is ever answered at first.
    let last = 900 * PAGE;
    server.reply(move |request| if request.range.start == 2 * last { Reply::Serve } else { Reply::Hold });
    let starts = || (2 * PAGE..=last).step_by(2 * PAGE);
    for start in starts().chain(starts()) {
        TokenAccess::of(&source).advise(start as u64..(start + PAGE) as u64);
    }
    server.wait_for_requests(32);
    check(&source, &stored, last, PAGE);
    assert!(server.state().log.len() < starts().count());

    server.reply(|_| Reply::Serve);
    starts().for_each(|start| check(&source, &stored, start, PAGE));
    TokenAccess::of(&source).advise(last as u64..(last + PAGE) as u64);
    let state = server.state();
    assert_eq!((state.log.len(), state.sent), (starts().count(), starts().count() * 2 * PAGE));
}

#[test]
fn advice_that_left_the_cache_is_fetched_again_whole() {
    let (server, mut site, stored) = serve(1000 * PAGE);
    site.store.cache_size = Some(1 << 20);
    let source = site.open();
    for block in 0..5 {
        TokenAccess::of(&source).advise((block * 100 * PAGE) as u64..((block + 1) * 100 * PAGE) as u64);
        check(&source, &stored, block * 100 * PAGE, 100 * PAGE);
    }
    server.forget();
    (0..100).for_each(|row| check(&source, &stored, (row * 37 % 100) * PAGE, PAGE));
    assert_eq!(server.state().log.len(), 1);
}

#[test]
fn a_scan_reads_ahead_in_few_requests() {
    let (server, site, stored) = serve(4 << 20);
    let source = site.open();
    server.forget();
    assert_eq!(source.vocab_size(0..4 << 20).unwrap(), u64::from(*stored.iter().max().unwrap()) + 1);
    let state = server.state();
    assert!(
        state.log.len() < 24 && state.sent <= 8 << 20,
        "{} requests, {} bytes",
        state.log.len(),
        state.sent
    );
}

#[test]
fn a_cancelled_read_stops_waiting_and_the_source_can_be_dropped() {
    let (server, site, _) = serve(100 * PAGE);
    for stall in [Reply::Hold, Reply::Status(503)] {
        server.reply(|_| Reply::Serve);
        let (source, cancel) = (site.open(), Arc::new(AtomicBool::new(false)));
        server.forget();
        server.reply(move |_| stall);
        std::thread::scope(|scope| {
            let read = || visit(&source, 9 * PAGE as u64, 5, &mut Scratch::with_cancel(cancel.clone()));
            let reader = scope.spawn(read);
            server.wait_for_requests(1);
            cancel.store(true, Relaxed);
            says(reader.join().unwrap(), &["data/a.bin", "cancelled"]);
        });
    }
}

#[test]
fn an_object_that_changes_is_an_error_and_its_next_version_meets_nothing_stale() {
    let (server, site, stored) = serve(100 * PAGE);
    let source = site.open();
    check(&source, &stored, 10 * PAGE, PAGE);
    let read = || visit(&source, 20 * PAGE as u64, 5, &mut Scratch::default());
    let other = Random(9).tokens(stored.len());
    let url = server.put("data/a.bin", bytemuck::cast_slice(&other));
    says(read(), &[&url, "replaced"]);
    assert!(site.tokens() == wide(&other));
    server.put("data/a.bin", &[0; 64]);
    says(read(), &[&url, "truncated"]);
    server.delete("data/a.bin");
    says(read(), &[&url, "deleted"]);
}

#[test]
fn the_cache_serves_a_later_run_and_damage_to_it_costs_only_fetches() {
    let (server, mut site, stored) = serve(100 * PAGE);
    site.store.cache_size = Some(1 << 20);
    assert!(site.tokens() == wide(&stored));
    let source = site.open();
    server.forget();
    assert!(tokens(&source).unwrap() == wide(&stored));
    assert_eq!(server.state().log.len(), 0);

    let ring = fs::File::options().write(true).open(site.root().join("cache/remote.ring")).unwrap();
    let mut random = Random(5);
    for round in 0..12 {
        for _ in 0..30 {
            // The header and the index come first.
            let within = [24, 20_000, 1 << 20][random.below(3)];
            ring.write_all_at(&[random.below(256) as u8], random.below(within) as u64).unwrap();
        }
        check_randomly(&source, &stored, round, 20);
    }
    assert!(!server.state().log.is_empty());
    ring.set_len(100).unwrap();
    check_randomly(&source, &stored, 0, 20);
    assert!(site.tokens() == wide(&stored));
}

#[test]
fn a_password_and_a_signature_are_sent_but_never_shown() {
    let (server, mut site, stored) = serve(100 * PAGE);
    let plain = format!("{}/data/a.bin", server.url);
    site.pick(&format!("{}?sig=hunter2", plain.replace("://", "://user:hunter2@")));
    server.reply(|request| {
        let is_signed =
            request.head.contains("a.bin?sig=hunter2 ") && request.head.contains("Basic dXNlcjpodW50ZXIy");
        if is_signed { Reply::Serve } else { Reply::Status(403) }
    });
    let source = site.open();
    check(&source, &stored, 5 * PAGE, 10);
    assert_eq!(source.shards()[0].to_string(), plain);

    server.reply(|_| Reply::Status(403));
    let errors = [tokens(&source).unwrap_err(), site.try_open().unwrap_err()];
    let shown = format!("{errors:?} {source:?} {:?} {:?}", source.shards(), site.options);
    assert!(!shown.contains("hunter2") && !shown.contains("dXNlcj"), "{shown}");
    errors.into_iter().for_each(|error| says(Err::<(), _>(error), &[&plain, "403", "signature"]));
}

/// The kinds of the warnings that `store` has given.
fn warned(store: &Store) -> Vec<&'static str> {
    store.warnings.given(0).iter().map(|warning| warning.kind()).collect()
}

#[test]
fn files_whose_versions_cannot_be_told_apart_get_one_warning_at_the_start() {
    let (server, mut site, _) = serve(10 * PAGE);
    site.options.path.extend([server.put("b.bin", &[1, 0]).into(), server.put("empty.bin", &[]).into()]);
    let store = site.store();
    Source::open(&site.options, &store).unwrap();
    assert_eq!(warned(&store), [""; 0]);
    server.reply(|_| Reply::Unversioned);
    Source::open(&site.options, &store).unwrap();
    assert_eq!(warned(&store), ["unversioned-file"]);
    let message = store.warnings.given(0)[0].to_string();
    assert!([&server.url, "ETag", "Last-Modified"].iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn a_cache_that_is_too_small_for_the_advice_gets_a_warning() {
    let (_server, mut site, stored) = serve(1000 * PAGE);
    site.store.cache_size = Some(1 << 20);
    let store = site.store();
    let source = Source::open(&site.options, &store).unwrap();
    TokenAccess::of(&source).advise(0..100 * PAGE as u64);
    for _ in 0..3 {
        check(&source, &stored, 0, 100 * PAGE);
        check(&source, &stored, 200 * PAGE, 600 * PAGE);
    }
    assert_eq!(warned(&store), ["cache-too-small"]);
}

#[test]
fn a_path_is_sent_as_it_was_written_and_named_as_it_is_decoded() {
    let (server, mut site) = (Server::new(), Site::new());
    let cases = [
        ("refs/c/a.bin", "a.bin"),
        ("refs%2Fc/a.bin", "a.bin"),
        ("refs%2fc/a.bin", "a.bin"),
        ("refs%252Fc/a.bin", "a.bin"),
        ("year%3D1/a%2Bb.bin", "a+b.bin"),
        ("year=1/a+b.bin", "a+b.bin"),
        ("%c3%a9%FF/%C3%A9%3F%23.bin", "é?#.bin"),
        ("o/d%2Fa.bin", "d%2Fa.bin"),
    ];
    let urls = (0..).zip(cases).map(|(token, (path, _))| server.put(path, &[token, 0].repeat(2 * PAGE)));
    for (token, (url, (_, name))) in (0..).zip(urls.collect::<Vec<_>>().iter().zip(cases)) {
        assert!(site.pick(&format!("{url}?sig=a%2Fb")).tokens() == [token; 2 * PAGE], "{url}");
        assert_eq!(site.open().shards()[0].name(), name);
    }
    assert!(server.state().log.iter().all(|request| request.head.contains("?sig=a%2Fb ")));

    server.put("100%25.bin", &[9, 0]);
    assert_eq!(site.pick(&format!("{}/100%.bin", server.url)).tokens(), [9]);
    server.put("refs%2Fc/d%2Fs0.bin", &[1, 0]);
    server.put("refs%2Fc/d%2Fs1.bin", &[2, 0]);
    assert_eq!(site.pick(&format!("{}/refs%2Fc/d%2Fs{{0,1}}.bin", server.url)).tokens(), [1, 2]);
    site.pick(&format!("{}/refs%2Fc/b.bin", server.url)).refuses(&["/refs%2Fc/b.bin: no such file"]);
}

#[test]
fn braces_name_folders_and_files_that_must_exist_and_exclude_takes_a_signed_url() {
    let (server, mut site) = (Server::new(), Site::new());
    let first = server.put("data/en/a.bin", &[1, 0]);
    server.put("data/fr/a.bin", &[2, 0]);
    site.pick(&format!("{}/data/{{en,de}}/a.bin", server.url)).refuses(&["data/de/a.bin"]);
    site.pick(&format!("{}/data/en/{{a,b}}.bin", server.url)).refuses(&["data/en/b.bin"]);
    assert_eq!(site.pick(&format!("{}/data/{{en,fr}}/a.bin", server.url)).tokens(), [1, 2]);
    site.options.exclude = vec![format!("{first}?sig=secret")];
    assert_eq!(site.tokens(), [2]);
}

#[test]
fn a_url_is_read_with_white_space_before_it_or_its_scheme_in_capitals() {
    let (server, mut site) = (Server::new(), Site::new());
    let url = server.put("a.bin", &[7, 0]);
    for url in [format!(" {url}"), format!("\t{url}\n"), url.replace("http", "HTTP")] {
        assert_eq!(site.pick(&url).tokens(), [7]);
    }
}

#[test]
fn a_wrong_address_or_server_is_refused_with_the_reason() {
    let (server, mut site, stored) = serve(100 * PAGE);
    let cases: [(&str, &[&str]); 5] = [
        ("ftp://127.0.0.1/a.bin", &["ftp://", "s3://"]),
        ("s3://", &["bucket's name"]),
        ("http://", &["not valid"]),
        (&format!("{}/data/b.bin", server.url), &["data/b.bin", "no such file"]),
        (&format!("{}/data/*.bin", server.url), &["/data", "cannot be listed"]),
    ];
    cases.into_iter().for_each(|(url, words)| site.pick(url).refuses(words));
    site.pick(&format!("{}/data/{{a,c}}.bin", server.url));
    server.put("data/c.bin", &[7, 0]);
    server.reply(|request| if request.path.ends_with("c.bin") { Reply::IgnoreRange } else { Reply::Serve });
    assert!(site.tokens() == wide(&[&stored[..], &[7]].concat()));
    server.reply(|_| Reply::IgnoreRange);
    site.pick(&format!("{}/data/a.bin", server.url)).refuses(&["a.bin", "ranges"]);
    site.store.cache_dir = Some(site.write("file", ""));
    site.refuses(&["cache_dir"]);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_reads_what_its_parent_was_still_fetching() {
    // Forking is only safe away from the other tests' threads.
    let Some((_, mut options, store)) = as_child() else {
        let (site, test) = (Site::new(), "remote::a_forked_child_reads_what_its_parent_was_still_fetching");
        return assert!(site.child(test).status().unwrap().success());
    };
    let (server, stored) = (Server::new(), Random(6).tokens(100 * PAGE));
    options.path = vec![server.put("a.bin", bytemuck::cast_slice(&stored)).into()];
    let store = Store::new(&store).unwrap();
    let source = Source::open(&options, &store).unwrap();
    options.path = vec![server.put("b.bin", &[1, 0]).into()];
    server.forget();
    server.reply(|_| Reply::Hold);
    TokenAccess::of(&source).advise(10 * PAGE as u64..20 * PAGE as u64);
    server.wait_for_requests(1);
    // SAFETY: the child touches only sources, which promise to survive a fork, and the allocator.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: it takes no pointer. The signal ends a child that hangs.
        unsafe { libc::alarm(60) };
        let read = visit(&source, 12 * PAGE as u64, PAGE, &mut Scratch::default());
        drop(source);
        let is_warned = Source::open(&options, &store).is_ok() && warned(&store) == ["unversioned-file"];
        let is_right = is_warned && read.is_ok_and(|read| read == stored[12 * PAGE..][..PAGE]);
        // SAFETY: it takes no pointer, and leaves the test harness to the parent.
        unsafe { libc::_exit(i32::from(!is_right)) };
    }
    server.wait_for_requests(2);
    server.reply(|request| if request.path == "/a.bin" { Reply::Serve } else { Reply::Unversioned });
    let mut status = -1;
    // SAFETY: `status` is a live integer.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0);
    check(&source, &stored, 10 * PAGE, 20 * PAGE);
}
