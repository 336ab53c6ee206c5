//! The fuzz targets on every kept input, and on HTTP/1.1 messages that are made up from a seed.

use brownout_fuzz::TARGETS;

#[test]
fn every_kept_input_holds_and_the_seeds_get_past_their_parser() {
    for (name, target) in TARGETS {
        let folder = format!("{}/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let is_seed = path.file_name().unwrap().to_str().unwrap().starts_with("seed");
            assert!(target(&std::fs::read(&path).unwrap()) || !is_seed, "{}", path.display());
        }
    }
}

#[test]
fn hyper_never_splits_what_we_forward_differently() {
    let starts = [
        "POST / HTTP/1.1\r\nHost: a",
        "GET / HTTP/1.1\r\nHost: a",
        "POST / HTTP/1.0",
        "HTTP/1.1 200 OK",
        "HTTP/1.0 200 OK",
        "HTTP/1.1 204 X",
        "HTTP/1.1 100 X",
    ];
    let fields = [
        "Content-Length: 3",
        "Content-Length: 03",
        "Content-Length: 3, 3",
        "Content-Length: +3",
        "Content-Length : 3",
        "Content-Length: 0",
        "Transfer-Encoding: chunked",
        "Transfer-Encoding: Chunked",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked,",
        "Transfer-Encoding:\r\n chunked",
        "Transfer-Encoding: identity",
        "Connection: keep-alive",
        "X: a\nY: b",
    ];
    let bodies = [
        "",
        "abc",
        "3\r\nabc\r\n0\r\n\r\n",
        "3;x=\"y\"\r\nabc\r\n0\r\nT: v\r\n\r\n",
        "3 \r\nabc\r\n00\r\n\r\n",
        "3\nabc\n0\n\n",
        "3;a\nb\r\nabc\r\n0\r\n\r\n",
    ];
    let (mut draws, mut agreed) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..20_000 {
        let mut stream = Vec::new();
        for _ in 0..draws.usize(1..4) {
            let (start, count) = (draws.choice(starts).unwrap(), draws.usize(..3));
            let lines: String =
                (0..count).map(|_| format!("{}\r\n", draws.choice(fields).unwrap())).collect();
            stream
                .extend(format!("{start}\r\n{lines}\r\n{}", draws.choice(bodies).unwrap()).bytes());
        }
        for _ in 0..draws.usize(..3) {
            let at = draws.usize(..stream.len());
            stream.splice(at..at + draws.usize(..2), draws.choice(*b"\r\n\t ,;:0\0\xff"));
        }
        agreed += usize::from(TARGETS[0].1(&stream));
    }
    assert!(agreed > 3_000, "only {agreed} streams were read by both");
}
