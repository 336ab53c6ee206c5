//! Streams a run's frames over gRPC. `docs/runs.proto` describes the messages.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::server::{Grpc, ServerStreamingService};
use tonic::{Code, Status};

use crate::caller::Permission;
use crate::error::Error;
use crate::store::Store;
use crate::{auth, feed};

const MAX_REQUEST_BYTES: usize = 1_024;

#[derive(Clone, PartialEq, prost::Message)]
struct WatchRequest {
    #[prost(string, tag = "1")]
    run: String,
    #[prost(uint32, optional, tag = "2")]
    after: Option<u32>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Frame {
    #[prost(uint32, tag = "1")]
    id: u32,
    #[prost(string, tag = "2")]
    event: String,
    #[prost(string, tag = "3")]
    data: String,
}

struct WatchService(Store);

pub(super) async fn watch(State(store): State<Store>, request: Request) -> Response {
    let codec = tonic_prost::ProstCodec::default();
    let mut grpc = Grpc::new(codec).max_decoding_message_size(MAX_REQUEST_BYTES);
    grpc.server_streaming(WatchService(store), request).await.into_response()
}

impl ServerStreamingService<WatchRequest> for WatchService {
    type Response = Frame;
    type ResponseStream = BoxStream<'static, Result<Frame, Status>>;
    type Future = BoxFuture<'static, Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<WatchRequest>) -> Self::Future {
        let store = self.0.clone();
        let (metadata, _, WatchRequest { run, after }) = request.into_parts();
        Box::pin(async move {
            let caller = auth::authenticate_bearer(&store, &metadata.into_headers()).await?;
            caller.require(Permission::Read)?;
            let feed = feed::subscribe_to_run(&store, &caller, &run, after.map(i64::from)).await?;
            let entries = feed.unwrap_or_else(|| stream::empty().boxed());
            let frames = entries.map(|entry| {
                let entry = entry?;
                Ok(Frame {
                    id: entry.id as u32,
                    event: entry.event.clone(),
                    data: entry.json.clone(),
                })
            });
            Ok(tonic::Response::new(frames.boxed()))
        })
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.status {
            StatusCode::UNAUTHORIZED => Code::Unauthenticated,
            StatusCode::FORBIDDEN => Code::PermissionDenied,
            StatusCode::NOT_FOUND => Code::NotFound,
            StatusCode::TOO_MANY_REQUESTS => Code::ResourceExhausted,
            _ => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}
