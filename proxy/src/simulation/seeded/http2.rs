//! A client and an upstream that speak HTTP/2.

use std::rc::Rc;

use bytes::Bytes;
use h2::RecvStream;
use h2::client::SendRequest;

use super::formats::{Reply, id_of, name_of};
use super::history::History;
use super::plan::Plan;
use crate::io::spawn;
use crate::simulation::peer::Peer;

pub async fn connect(peer: Peer) -> Option<SendRequest<Bytes>> {
    let (sender, connection) = h2::client::handshake(peer).await.ok()?;
    spawn(async { drop(connection.await) });
    Some(sender)
}

/// Sends a request now. The future reads its response into a [`Reply`], and says whether that was whole.
pub fn request(
    plan: &Plan,
    sender: &mut SendRequest<Bytes>,
    id: usize,
) -> impl AsyncFnOnce(&mut Reply) -> bool + use<> {
    let body = plan.request_body(id);
    let mut head = http::Request::builder().method(&*name_of(id)).uri("http://a/");
    if !plan.exchanges[id].is_streamed {
        head = head.header("content-length", body.len());
    }
    let sent = sender.send_request(head.body(()).unwrap(), false).map(|(response, mut upload)| {
        let _ = upload.send_data(body.into(), true);
        response
    });
    async move |reply| {
        let Ok(response) = sent else { return false };
        let Ok(response) = response.await else { return false };
        reply.is_error = response.status() == 503;
        assert!(reply.is_error || response.status() == 200, "{}", response.status());
        read_body(response.into_body(), &mut reply.body).await
    }
}

pub async fn serve(plan: Rc<Plan>, history: Rc<History>, peer: Peer) {
    let Ok(mut connection) = h2::server::handshake(peer).await else { return };
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        let (plan, history) = (plan.clone(), history.clone());
        spawn(async move {
            let (id, mut body) = (id_of(request.method().as_str()), Vec::new());
            plan.maybe_stall().await;
            if !read_body(request.into_body(), &mut body).await {
                return assert!(
                    plan.request_body(id).starts_with(&body),
                    "request {id} was changed"
                );
            }
            assert!(body == plan.request_body(id), "request {id} was changed");
            history.count_execution(id);
            plan.maybe_stall().await;
            let (body, mut head) = (plan.response_body(id), http::Response::builder());
            if !plan.exchanges[id].is_streamed {
                head = head.header("content-length", body.len());
            }
            if let Ok(mut download) = respond.send_response(head.body(()).unwrap(), false) {
                let _ = download.send_data(body.into(), true);
            }
        });
    }
}

/// Returns whether the body was whole.
async fn read_body(mut stream: RecvStream, body: &mut Vec<u8>) -> bool {
    while let Some(data) = stream.data().await {
        let Ok(data) = data else { return false };
        body.extend_from_slice(&data);
        let _ = stream.flow_control().release_capacity(data.len());
    }
    true
}
