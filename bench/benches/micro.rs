//! Benchmarks the steps that every request or every tick pays for.

use std::hint::black_box;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Fault, Peers, decide_among};
use brownout_policy::measure::{Meter, Tally};
use brownout_policy::scenario::Scenario;
use brownout_proxy::{RequestHead, ResponseHead};
use criterion::{Criterion, criterion_group, criterion_main};

const REQUEST: &[u8] =
    b"GET /price?item=1042 HTTP/1.1\r\nHost: engine.internal\r\nUser-Agent: shop/2.4\r\n\
    Accept: application/json\r\nX-Request-Id: 0f8fad5b-d9cb-469f-a165-70867728950e\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nDate: Fri, 25 Dec 2026 00:00:00 GMT\r\n\
    Content-Type: application/json\r\nContent-Length: 100\r\n\r\n";

struct LiveFault(Fault);

impl Candidate for LiveFault {
    type Claim = ();

    fn fault(&self) -> &Fault {
        &self.0
    }

    fn is_open(&self) -> bool {
        true
    }

    fn claim(&self) -> Option<()> {
        Some(())
    }
}

fn request() -> RequestHead {
    RequestHead::parse(black_box(REQUEST)).unwrap().unwrap().0
}

fn decision(criterion: &mut Criterion) {
    let (request, mut random) = (request(), fastrand::Rng::with_seed(1));
    for (name, matching) in [
        ("unmatched", "path_prefix = '/never'"),
        ("path", "path = '/price'"),
        ("header", "header.accept = 'application/json'"),
    ] {
        let fault = |kind| {
            format!("[[fault]]\nproxy = 'p'\nttl = '1s'\nshare = 0.2\nmatch.{matching}\n{kind}\n")
        };
        let text = fault("kind = 'error'") + &fault("kind = 'latency'\ndelay = '1s'");
        let faults: Vec<LiveFault> = Scenario::from_toml(text.as_bytes(), "")
            .unwrap()
            .faults
            .into_iter()
            .map(LiveFault)
            .collect();
        criterion.bench_function(&format!("decide/{name}"), |bencher| {
            let applies =
                |fault: &Fault| fault.matcher.matches(black_box(&request), &Peers::default());
            bencher.iter(|| decide_among(&faults, applies, &mut random))
        });
    }
}

fn heads(criterion: &mut Criterion) {
    criterion.bench_function("parse/request", |bencher| bencher.iter(request));
    let request = request();
    criterion.bench_function("parse/answer", |bencher| {
        bencher.iter(|| ResponseHead::parse(black_box(RESPONSE), &request))
    });
}

fn histograms(criterion: &mut Criterion) {
    let (mut meter, mut random) = (Meter::default(), fastrand::Rng::with_seed(1));
    let mut measure = |meter: &mut Meter| {
        let ticket = meter.begin(Moment::ZERO);
        meter.finish(ticket, Moment::ZERO + Duration::from_micros(random.u64(100..400_000)), None);
    };
    (0..10_000).for_each(|_| measure(&mut meter));
    let (tick, mut total) = (meter.collect(Moment::ZERO), Tally::default());
    criterion.bench_function("tally/merge", |bencher| {
        bencher.iter(|| total.accumulate(black_box(&tick)))
    });
    criterion.bench_function("tally/record", |bencher| bencher.iter(|| measure(&mut meter)));
}

criterion_group!(benches, decision, heads, histograms);
criterion_main!(benches);
