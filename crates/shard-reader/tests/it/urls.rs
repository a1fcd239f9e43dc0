//! A URL is never taken for a local path, and its secrets never reach a message.

use std::fs;
use std::path::Path;

use shard_reader::internal::{as_url, redact_urls};
use shard_reader::{Error, Source, Store};

use crate::support::{Random, Site, as_child, says, tokens};

#[test]
fn logins_queries_and_fragments_are_removed() {
    let cases = [
        ("http://me:PASS@127.0.0.1:9000/a.npy?sig=SECRET", "http://127.0.0.1:9000/a.npy"),
        (" HTTPS://TOKEN@h/a#SECRET", " HTTPS://h/a"),
        ("https://TOKEN@h:8443?SECRET", "https://h:8443"),
        ("http://me:1234@[::1]:80/a?x", "http://[::1]:80/a"),
        ("http://me@example.org:PASS@h/a", "http://h/a"),
        ("http:///me:PASS@h/a", "http://h/a"),
        ("s3://KEY:SEC/RET+@b/part-?.npy", "s3://b/part-?.npy"),
        ("s3://b/a?X-Amz-Credential=K%2F1&X-Amz-Signature=S: gone", "s3://b/a: gone"),
        ("az://c/a?sig=S", "az://c/a"),
        ("git+ssh://me:PASS@h/a?SECRET", "git+ssh://h/a"),
        ("/work/http:/me:PASS@h/a.npy?sig=S: no such file", "/work/http:/h/a.npy: no such file"),
        ("named \"http://me:PASS@h/a?sig=S\"; correct it", "named \"http://h/a\"; correct it"),
        ("(see `http://h/a?sig=S`).", "(see `http://h/a`)."),
        (r#""\thttp://me:PA\"SS@h/a?sig=S\n""#, r#""\thttp://h/a""#),
        ("2 | path = 'http://me:PASS@h/a?sig=S # open\n  |  ^", "2 | path = 'http://h/a # open\n  |  ^"),
        ("http://a/x?s=S or http://me:PASS@b/y?s=S", "http://a/x or http://b/y"),
        ("http://a/x,http://me:PASS@b/y?s=S,gs://c/z", "http://a/x,http://b/y,gs://c/z"),
        (
            r#"{"a":["http://a/x?s=S","http://u:P@b/y?s=S"],"b":1}"#,
            r#"{"a":["http://a/x","http://b/y"],"b":1}"#,
        ),
        ("http://h/my file.npy?sig=S: gone", "http://h/my file.npy: gone"),
        ("http://h/my file.npy?SECRET", "http://h/my file.npy"),
        ("http://h/a?as=attachment; filename=a b&Signature=S is gone", "http://h/a is gone"),
        ("http://h/a?next=http://b/c&sig=S is gone", "http://h/a is gone"),
        ("http://proxy/https://me:PASS@h/a?sig=S", "http://proxy/https://h/a"),
        ("http://me:PASS@h/a?mail=me@example.org&sig=S", "http://h/a"),
        // A list that was split at a comma in the password.
        ("named \"http://me:PA/S\";", "named \"http://me\";"),
    ];
    for (text, shown) in cases {
        assert_eq!(redact_urls(text), shown);
    }
}

#[test]
fn ordinary_text_urls_and_globs_are_left_alone() {
    for text in [
        "",
        "is it me@example.org? or data/s?.npy#1, or host:/data/s?.npy",
        "give a local path, or s3://, gs://, az:// or https://",
        "the ftp:// address: ask me@example.org?x=1",
        "s3://b/part-????.npy, gs://b/run?/year=2024/#1.npy or file:///home/me@work/s?.npy",
        "abfss://box@account.dfs.core.windows.net/a:b.npy",
        "http://localhost:9000/model@v1/größe.npy: gone; did you mean s?.npy or http://[::1]:80/a? Ask me@here",
        "http://localhost:9000: gone, s3://b: gone; ask me@example.org",
        "http://h/a\nme:you@h?x=1",
    ] {
        assert_eq!(redact_urls(text), text);
    }
}

#[test]
fn no_part_of_a_password_or_signature_with_odd_characters_is_left() {
    let (odd, mut random) = (Vec::from_iter("@:/?#&=%+ ,;.'\"\\`()[]{}<>*é7".chars()), Random(1));
    for _ in 0..5000 {
        let mut secret = |but: &str| {
            let marks = (0..random.below(5)).map(|_| odd[random.below(odd.len())]);
            marks.filter(|&c| !but.contains(c)).fold("Z".to_string(), |secret, c| format!("{secret}{c}Z"))
        };
        // A space ends the last value of a query, and `?name=` begins one.
        let url = format!("http://me:{}@h:80/a?b={}&sig={}", secret("="), secret(""), secret(" "));
        for text in [format!("{url}: gone"), format!("{:?} gone", [&url, &url])] {
            let shown = redact_urls(&text);
            assert!(!shown.contains('Z') && shown.ends_with(" gone"), "{text} became {shown}");
        }
    }
}

#[test]
fn a_url_is_recognised_however_it_is_spelt() {
    for url in
        ["s3://b", "S3://b", " \ts3://b", "s3:/b", "HTTP:/h", "file:///a", "git+https://h", "cache::s3://b"]
    {
        assert_eq!(as_url(Path::new(url)).as_deref(), Some(url.trim_start()));
    }
    for path in ["", "s3", "s3:b", "./s3://b", "/s3:/b", "run:/a", "12:30/a", "://a"] {
        assert_eq!(as_url(Path::new(path)), None);
    }
}

#[test]
fn a_url_that_was_handled_as_a_path_is_refused_unless_there_is_such_a_folder() {
    let mut site = Site::new();
    let absolute = format!("{}/s3://b/a.bin", site.data.display());
    let paths = ["s3:/b/a.bin", "./s3://b/*.bin", &absolute];
    paths.iter().for_each(|path| site.pick(path).refuses(&["is a URL", "as a string"]));
    site.write("s3:/b/a.bin", [7, 0]);
    paths.iter().for_each(|path| assert_eq!(site.pick(path).tokens(), [7]));

    site.options.base_dir = Some("s3://b".into());
    assert_eq!(site.tokens(), [7], "an absolute path has no use for it");
    site.pick("a.bin").refuses(&["base_dir", "s3://b is a URL"]);
}

#[test]
fn a_cache_dir_that_is_a_url_is_refused() {
    let mut site = Site::new();
    for url in ["s3://b/c", " GS://b/c", "s3:/b/c", "file:///c", "oss://b/c", "/configs/s3://b/c"] {
        site.store.cache_dir = Some(url.into());
        says(Store::new(&site.store), &["cache_dir", url, "local folder"]);
    }
}

#[test]
fn a_tilde_means_the_home_folder() {
    if let Some((_, mut options, mut store)) = as_child() {
        (options.path, options.base_dir) =
            (vec!["a.txt".into(), "~/data/a.txt".into()], Some("~/data".into()));
        for cache_dir in [Some("~/given".into()), None] {
            store.cache_dir = cache_dir;
            let source = Source::open(&options, &Store::new(&store).unwrap()).unwrap();
            assert_eq!(tokens(&source).unwrap(), [1, 2, 1, 2]);
        }
        return;
    }
    let site = Site::new();
    site.write("a.txt", "1 2");
    let mut child = site.child("urls::a_tilde_means_the_home_folder");
    child.current_dir(&site.data).env("HOME", site.root()).env("XDG_CACHE_HOME", "~/usual");
    assert!(child.status().unwrap().success());
    assert!(site.root().join("given").is_dir() && site.root().join("usual/tokenfeed").is_dir());
    assert_eq!(fs::read_dir(&site.data).unwrap().count(), 1);
}

#[test]
fn no_error_or_debug_output_holds_a_secret_wherever_the_url_was_given() {
    let settings: [fn(&mut Site, &str); 6] = [
        |site, url| site.options.path = vec![url.into()],
        |site, url| site.options.mask = vec![url.into()],
        |site, url| site.options.exclude = vec![url.into()],
        |site, url| site.options.base_dir = Some(url.into()),
        |site, url| site.store.cache_dir = Some(url.into()),
        |site, url| site.options.column = Some(url.into()),
    ];
    #[cfg(feature = "remote")]
    let server = crate::web_server::Server::new();
    #[cfg(feature = "remote")]
    let host = server.url.trim_start_matches("http://");
    #[cfg(not(feature = "remote"))]
    let host = "127.0.0.1";
    for start in ["http://", " http://", "HTTP://", "http:/", "./http://", "'http://", "ftp://", "s3://"] {
        for set in settings {
            let mut site = Site::new();
            site.write("a.jsonl", "{\"input_ids\": [1]}");
            set(&mut site, &format!("{start}me:PASS@{host}/a b.npy?sig=SECRET"));
            let error =
                Store::new(&site.store).and_then(|store| Source::open(&site.options, &store)).unwrap_err();
            let shown = format!("{error} {error:?} {:?} {:?} {:#?}", error.path(), site.store, site.options);
            assert!(!shown.contains("PASS") && !shown.contains("SECRET"), "{shown}");
        }
    }
    let missing = Error::Missing { path: "s3://b/a?sig=SECRET".into() };
    assert!(missing.to_string().starts_with("s3://b/a: no such file"));
}
