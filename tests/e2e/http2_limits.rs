//! HTTP/2 under pressure: stream limits, stalled streams, small frames and floods.

use std::thread;

use crate::http2::to_h2;
use crate::support::*;

const MAX_CONCURRENT_STREAMS: u16 = 3;
const ENHANCE_YOUR_CALM: u32 = 11;

#[test]
fn a_full_connection_leads_to_another_and_past_the_cap_to_a_clear_error() {
    let origin = Origin::serving(|conn| {
        let mut up = H2::server(conn, &[(MAX_CONCURRENT_STREAMS, 2)]);
        while let Some((id, _)) = up.next_whole() {
            up.ok(id, b"ok");
        }
    });
    let proxy = to_h2(&origin).with("connect_timeout = '1s'").agent();
    let hold = |client: &mut H2| {
        let id = client.request(&[], false);
        assert_eq!(client.get().body(), b"ok");
        id
    };
    let client = &mut H2::client(proxy.connect());
    hold(client);
    assert_eq!(origin.connections(), 1);
    hold(client);
    assert_eq!(origin.connections(), 2);

    (2..127).for_each(|_| _ = hold(client));
    let last = client.request(&[], false);
    let (answer, took) = timed(|| client.get());
    assert!(
        String::from_utf8(answer.body()).unwrap().contains("no stream free") && took >= ms(1_000)
    );
    let waiting = client.request(&[], true);
    assert_eq!(
        (client.data(last, b"", true).whole(waiting).body(), origin.connections()),
        (b"ok".into(), 64)
    );
}

#[test]
fn an_unread_download_and_a_held_upload_do_not_hold_up_their_neighbours() {
    let (origin, bytes) = (Origin::manual(), numbered(10 << 20));
    let run = to_h2(&origin)
        .unbounded()
        .faulted(&["kind = 'latency'\ndelay = '2m'\ndirection = 'request'\nmatch.method = 'POST'"]);
    let mut client = H2::client_with_window(run.connect(), 1_000);
    let download = client.request(&[], true);
    let mut up = H2::server(origin.accept(), &[]);
    up.whole(1);
    up.headers(1, &[(":status", "200")], false);
    let upload = client.request(&[], false);

    let (mut downloaded, mut uploaded) = (0, 0);
    for round in 0..100 {
        let room = (up.window(1), client.window(upload));
        up.data(1, &bytes[downloaded..][..room.0], false);
        client.data(upload, &bytes[..room.1], false);
        (downloaded, uploaded) = (downloaded + room.0, uploaded + room.1);
        let small = client.request(&[], true);
        up.whole(3 + 2 * round);
        up.ok(3 + 2 * round, b"ok");
        assert_eq!(client.whole(small).body(), b"ok");
    }
    assert!(downloaded <= 300 << 10 && uploaded <= 128 << 10, "{downloaded} {uploaded}");

    client.grant(download, 1 << 29);
    thread::scope(|scope| {
        scope.spawn(|| _ = up.data(1, &bytes[downloaded..], true));
        assert!(client.whole(download).body() == bytes);
    });
}

#[test]
fn thousands_of_tiny_frames_survive_being_held_in_either_direction() {
    let origin = Origin::answering_h2(|up, id, request| {
        up.headers(id, &[(":status", "200")], false);
        request.body().chunks(20).for_each(|message| _ = up.data(id, message, false));
        up.data(id, b"", true);
    });
    let held = "kind = 'latency'\ndelay = '1s'\nmatch.method = 'POST'";
    let run = to_h2(&origin).faulted(&[held, &format!("{held}\ndirection = 'request'")]);
    let (mut client, bytes) = (H2::client(run.connect()), numbered(100_000));
    let id = client.call(&[]);
    bytes.chunks(20).for_each(|message| _ = client.data(id, message, false));
    assert_eq!(client.data(id, b"", true).get().field(":status"), Some("200"));
    assert!(client.whole(id).body() == bytes);
    assert_eq!(origin.connections(), 1);
}

#[test]
fn a_long_stream_survives_thousands_of_uploads_that_are_cancelled_or_dropped() {
    let origin = Origin::answering_h2(|up, id, request| {
        if request.reset.is_none() {
            up.ok(id, &request.body());
        }
    });
    let run = to_h2(&origin).unbounded().faulted(&["kind = 'drop'\nmatch.path = '/dropped'"]);
    let mut client = H2::client(run.connect());
    let long = client.request(&[], false);
    // Each drop waits a moment for the rest of its body, so they wait together.
    for _ in 0..100 {
        let pairs = [(); 20].map(|()| {
            let (cancelled, dropped) =
                (client.request(&[], false), client.request(&[(":path", "/dropped")], false));
            client.data(cancelled, b"small", false).data(dropped, b"small", false);
            (cancelled, dropped)
        });
        for (cancelled, dropped) in pairs {
            assert_eq!(client.whole(dropped).reset, Some(2));
            client.data(dropped, b"already on its way", false).reset(cancelled, CANCEL);
        }
    }
    assert_eq!(
        (client.data(long, b"alive", true).whole(long).body(), origin.connections()),
        (b"alive".into(), 1)
    );
}

#[test]
fn large_heads_and_trailers_pass_and_larger_ones_get_a_named_error() {
    let origin = Origin::answering_h2(|up, id, request| {
        if let Some(size) = request.field("want") {
            let padding = "p".repeat(size.parse().unwrap());
            up.headers(id, &[(":status", "200"), ("big", &padding)], false).headers(
                id,
                &[("t", request.field("t").unwrap_or(""))],
                true,
            );
        }
    });
    let proxy = to_h2(&origin).agent();
    let (names, big, trailer) = (
        (0..150).map(|n| format!("x-{n}")).collect::<Vec<_>>(),
        "b".repeat(32_000),
        "t".repeat(20_000),
    );
    let many: Vec<_> = names
        .iter()
        .map(|name| (&**name, "v"))
        .chain([("big", &*big), ("want", "32000")])
        .collect();
    let mut client = H2::client(proxy.connect());
    let id = client.request(&many, false);
    assert_eq!(client.headers(id, &[("t", &trailer)], true).whole(id).field("t"), Some(&*trailer));

    let id = client.request(&[("big", &big), ("bigger", &big), ("biggest", &trailer)], true);
    assert_eq!(client.whole(id).field(":status"), Some("431"));
    let id = client.request(&[("want", "66000")], true);
    assert!(String::from_utf8(client.whole(id).body()).unwrap().contains("max_head_bytes"));
}

#[test]
fn a_flood_of_resets_or_continuations_ends_that_connection_alone() {
    let origin = Origin::answering_h2(|up, id, request| {
        if request.reset.is_none() {
            up.ok(id, b"ok");
        }
    });
    let proxy = to_h2(&origin).agent();
    let mut polite = H2::client(proxy.connect());

    // Whole writes, so that the flood does not depend on how fast this test runs.
    let mut resetter = H2::client(proxy.connect());
    let open_and_reset = |id: u32| {
        [
            &[0, 0, 3, 1, 4][..],
            &id.to_be_bytes(),
            &[0x83, 0x86, 0x84],
            &[0, 0, 4, 3, 0],
            &id.to_be_bytes(),
            &CANCEL.to_be_bytes(),
        ]
        .concat()
    };
    let _ = resetter
        .conn
        .try_send((0..30_000).flat_map(|n| open_and_reset(2 * n + 1)).collect::<Vec<u8>>());
    assert_eq!(resetter.on(0), Frame::GoAway { code: ENHANCE_YOUR_CALM });

    let mut continuer = H2::client(proxy.connect());
    continuer.frame(1, 0, 1, &[0x82]);
    (0..1_000).for_each(|_| _ = continuer.frame(9, 0, 1, &[]));
    assert_eq!(continuer.on(0), Frame::GoAway { code: ENHANCE_YOUR_CALM });
    assert_eq!(polite.get().body(), b"ok");
}
