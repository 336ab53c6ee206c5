//! Sends the steps of one journey, each after the one before. Captured values live only as long as it does.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Failure;
use brownout_policy::scenario::{PlaceholderValues, ResponseHead, StepTemplate};
use brownout_proxy::io::{now, until};
use brownout_proxy::upstream::{Client, FetchError, FetchedResponse, PreparedRequest};

use crate::cookies::CookieJar;
use crate::recorder::{OpenRequest, Recorder};
use crate::requests::check_copies_fit;

const MAX_BODY_BYTES: usize = 1 << 20;

pub struct Journey(Vec<StepTemplate>);

/// What one journey has learnt from its responses.
#[derive(Default)]
struct JourneyState {
    captured: Vec<String>,
    cookies: CookieJar,
    last_target: String,
}

struct StepResponse<'a>(&'a FetchedResponse<'a>, &'a CookieJar);

impl Journey {
    pub fn new(steps: Vec<StepTemplate>, max_in_flight: usize) -> Result<Self, String> {
        steps.iter().try_for_each(|step| check_copies_fit(&step.request, max_in_flight))?;
        Ok(Self(steps))
    }

    /// Returns the pause that is due after the last step that was sent. `think` makes the others, and
    /// says whether to go on.
    pub(crate) async fn travel(
        &self,
        client: &Client,
        recorder: &Recorder,
        values: PlaceholderValues<'_>,
        due: Moment,
        think: impl AsyncFn(Duration) -> bool,
    ) -> Duration {
        let (mut state, mut began, mut pause) = (JourneyState::default(), due, Duration::ZERO);
        for (index, step) in self.0.iter().enumerate() {
            if !pause.is_zero() {
                if !think(pause).await {
                    break;
                }
                began = now();
            }
            pause = step.think;
            let open = recorder.begin(index, began);
            match until(
                began + recorder.timeout,
                state.take_step(step, client, recorder, &open, values),
            )
            .await
            {
                Some(Ok(Ok(()))) => began = recorder.end(open, None),
                Some(Ok(Err(why))) => {
                    recorder.note_trouble(&open, || why);
                    recorder.end(open, Some(Failure::Status));
                    break;
                }
                unanswered => {
                    recorder.end_unanswered(open, unanswered.and_then(Result::err));
                    break;
                }
            }
        }
        pause
    }
}

impl JourneyState {
    /// The inner error says how the response was not as expected.
    async fn take_step(
        &mut self,
        step: &StepTemplate,
        client: &Client,
        recorder: &Recorder,
        open: &OpenRequest,
        values: PlaceholderValues<'_>,
    ) -> Result<Result<(), String>, FetchError> {
        let not_asked =
            |why: &dyn std::fmt::Display| FetchError::Local(format!("was not asked, since {why}"));
        let mut message = step
            .request
            .fill(PlaceholderValues { captured: &self.captured, base: &self.last_target, ..values })
            .map_err(|why| not_asked(&why))?;
        self.add_cookies(&mut message.headers, &message.path);
        let request = PreparedRequest::new(
            client.route(),
            &message.method,
            &message.path,
            &message.headers,
            message.body,
        );
        let request =
            request.map_err(|error| not_asked(&format_args!("the request would have {error}")))?;
        let mut response = client.send(&request).await?;
        let status = response.result().0;
        recorder.count_response(open, status, None);
        for header in response.header_values("set-cookie") {
            self.cookies.store(header, &message.path);
        }
        self.last_target = message.path;
        let mut verdict = step.judge_status(status, &recorder.criteria.successes);
        if verdict.is_ok() {
            let body = if step.reads_body() {
                response.body(MAX_BODY_BYTES).await?
            } else {
                Some(Vec::new())
            };
            let Some(body) = body else {
                return Ok(Err(format!("the answer is over {} MiB", MAX_BODY_BYTES >> 20)));
            };
            verdict = step.read_response(
                &StepResponse(&response, &self.cookies),
                &body,
                values,
                &mut self.captured,
            );
        }
        response.finish().await?;
        Ok(verdict)
    }

    /// The journey's cookies go after any that the step has itself.
    #[inline]
    fn add_cookies(&self, headers: &mut Vec<(String, String)>, target: &str) {
        if self.cookies.is_empty() {
            return;
        }
        match (
            self.cookies.header_for(target),
            headers.iter_mut().find(|(name, _)| name == "cookie"),
        ) {
            (cookies, _) if cookies.is_empty() => {}
            (cookies, Some((_, own))) => *own = format!("{own}; {cookies}"),
            (cookies, None) => headers.push(("cookie".into(), cookies)),
        }
    }
}

impl ResponseHead for StepResponse<'_> {
    fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.header_values(name).next()
    }

    fn cookie(&self, name: &str) -> Option<&str> {
        self.1.get(name)
    }
}
