//! An agent's end of the link without an agent behind it, so that two cores can hold thousands. It sends what
//! a real agent sends in a run with load and one fault.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use brownout_model::{
    Announcement, Frame, FromAgent, HEARTBEAT_INTERVAL, Job, Run, SecondFigures, SourceTally,
    Status, ToAgent,
};
use brownout_policy::measure::{Measure, Tally};
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, interval_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

const REQUESTS_PER_SECOND: u64 = 20;

/// What a real agent sent.
#[derive(Clone)]
pub struct Recording {
    pub announcement: Announcement,
    /// The frames of a run, up to the start of its fault.
    pub opening: Vec<Frame>,
}

pub struct SimulatedAgent {
    socket: WebSocketStream<TcpStream>,
    job: Option<Box<Job>>,
    started_at: Option<Instant>,
}

impl SimulatedAgent {
    pub async fn link(url: &str, token: &str, announcement: &Announcement) -> Result<Self> {
        let address = url.trim_start_matches("http://");
        let mut request = format!("ws://{address}/v1/link").into_client_request()?;
        request.headers_mut().insert("authorization", format!("Bearer {token}").parse()?);
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let config = WebSocketConfig::default().read_buffer_size(4_096);
        let (socket, _) =
            tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await?;
        let mut agent = Self { socket, job: None, started_at: None };
        agent.send(&FromAgent::Hello(announcement.clone().into())).await?;
        agent.socket.next().await.context("no welcome")??;
        Ok(agent)
    }

    /// Returns only if the link is lost.
    pub async fn serve(mut self, opening: Vec<Frame>) -> Result<()> {
        let mut heartbeats = interval_at(Instant::now(), HEARTBEAT_INTERVAL);
        let mut seconds = interval_at(Instant::now(), Duration::from_secs(1));
        loop {
            tokio::select! {
                _ = heartbeats.tick() => self.send(&FromAgent::Heartbeat).await?,
                _ = seconds.tick(), if self.started_at.is_some() => self.report_second().await?,
                message = self.socket.next() => {
                    let order = serde_json::from_str(message.context("the link was closed")??.to_text()?)?;
                    if matches!(order, ToAgent::BudgetGranted { .. }) {
                        seconds.reset();
                    }
                    self.obey(order, &opening).await?;
                }
            }
        }
    }

    async fn obey(&mut self, order: ToAgent, opening: &[Frame]) -> Result<()> {
        match order {
            ToAgent::Start(job) => {
                self.send(&FromAgent::BudgetWanted {
                    run: job.run.clone(),
                    tokens: job.scenario.cost(),
                })
                .await?;
                self.job = Some(job);
            }
            ToAgent::BudgetGranted { refusal: Some(refusal), .. } => bail!("{refusal}"),
            ToAgent::BudgetGranted { run, .. } => {
                self.started_at = Some(Instant::now());
                for frame in opening {
                    self.send(&FromAgent::Frame { run: run.clone(), frame: frame.clone() }).await?;
                }
            }
            ToAgent::Cancel { run } => {
                self.started_at = None;
                let Some(job) = self.job.take() else { return Ok(()) };
                let queued = Run::queued(
                    job.run,
                    &job.scenario,
                    String::new(),
                    String::new(),
                    job.started_by,
                );
                let report = Run { status: Status::Cancelled, ..queued };
                self.send(&FromAgent::Frame { run, frame: Frame::Finished { run: report.into() } })
                    .await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn report_second(&mut self) -> Result<()> {
        let (Some(job), Some(started_at)) = (&self.job, self.started_at) else { return Ok(()) };
        let (run, at_ms) = (job.run.clone(), started_at.elapsed().as_millis() as u64);
        let mut tally = Tally::default();
        for _ in 0..REQUESTS_PER_SECOND {
            tally.record(Some(Duration::from_micros(fastrand::u64(1_000..3_000))), None);
        }
        let frame =
            Frame::Load(SecondFigures { at_ms, figures: (&tally).into(), hits: vec![at_ms] });
        self.send(&FromAgent::Frame { run: run.clone(), frame }).await?;
        let sources =
            [(Measure::Load, None), (Measure::Proxy, Some("up")), (Measure::Upstream, Some("up"))];
        let tallies = sources
            .map(|(measure, proxy)| SourceTally::new(measure, proxy.map(Into::into), tally.clone()))
            .into();
        self.send(&FromAgent::Tallies { run, at_ms, tallies }).await
    }

    async fn send(&mut self, message: &FromAgent) -> Result<()> {
        Ok(self.socket.send(Message::text(serde_json::to_string(message)?)).await?)
    }
}
