//! A web server on loopback that serves ranges from memory, keeps a log, and fails on request.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// The request line and the headers, as they were sent.
    pub head: String,
    pub range: Range<usize>,
}

#[derive(Clone, Copy)]
pub enum Reply {
    Serve,
    Status(u16),
    Close,
    CutBody,
    IgnoreRange,
    /// Serves the file with no ETag.
    Unversioned,
    /// Does not answer until the rule says something else.
    Hold,
}

type Rule = Box<dyn FnMut(&Request) -> Reply + Send>;

#[derive(Default)]
pub struct State {
    /// Each file's content and version.
    files: HashMap<String, (Arc<Vec<u8>>, usize)>,
    rule: Option<Rule>,
    pub log: Vec<Request>,
    /// The bytes of files that were sent.
    pub sent: usize,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || while answer(&stream, &state).is_some() {});
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Stores or replaces a file, and gives its URL.
    pub fn put(&self, name: &str, bytes: &[u8]) -> String {
        let mut state = self.state();
        let file = state.files.entry(format!("/{name}")).or_default();
        *file = (Arc::new(bytes.into()), file.1 + 1);
        format!("{}/{name}", self.url)
    }

    pub fn delete(&self, name: &str) {
        self.state().files.remove(&format!("/{name}"));
    }

    pub fn reply(&self, rule: impl FnMut(&Request) -> Reply + Send + 'static) {
        self.state().rule = Some(Box::new(rule));
    }

    pub fn forget(&self) {
        let mut state = self.state();
        (state.log, state.sent) = (Vec::new(), 0);
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        let start = Instant::now();
        while self.state().log.len() < count {
            assert!(start.elapsed() < Duration::from_secs(60), "fewer than {count} requests came");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state.lock() {
            *state = State::default();
        }
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    let path = head.split([' ', '?']).nth(1)?.replace("%20", " ");
    let (first, last) = head.split_once("range: bytes=")?.1.lines().next()?.split_once('-')?;
    let request = Request { path, range: first.parse().ok()?..last.parse::<usize>().ok()? + 1, head };
    state.lock().ok()?.log.push(request.clone());
    let reply = loop {
        let reply = state.lock().ok()?.rule.as_mut().map_or(Reply::Serve, |rule| rule(&request));
        match reply {
            Reply::Hold => std::thread::sleep(Duration::from_millis(20)),
            reply => break reply,
        }
    };
    let file = state.lock().ok()?.files.get(&request.path).cloned();
    let (bytes, version) = file.clone().unwrap_or_default();
    let range = request.range.start..request.range.end.min(bytes.len());
    let (status, body) = match reply {
        Reply::Close => return None,
        // Stores echo the request, secrets and all.
        Reply::Status(status) => (status, request.head.as_bytes()),
        _ if file.is_none() => (404, &[][..]),
        Reply::IgnoreRange => (200, &bytes[..]),
        _ if range.is_empty() => (416, &[][..]),
        _ => (206, &bytes[range.clone()]),
    };
    let mut head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n", body.len());
    if !matches!(reply, Reply::Unversioned) {
        head += &format!("etag: \"{version}\"\r\n");
    }
    if status == 206 {
        head += &format!("content-range: bytes {}-{}/{}\r\n", range.start, range.end - 1, bytes.len());
    }
    let is_cut = matches!(reply, Reply::CutBody);
    let body = if is_cut { &body[..body.len() / 2] } else { body };
    state.lock().ok()?.sent += if status == 206 { body.len() } else { 0 };
    stream.write_all(&[head.as_bytes(), b"\r\n", body].concat()).ok().filter(|()| !is_cut)
}
