//! Chooses and sends the statements of a load on a database.

use brownout_policy::Moment;
use brownout_policy::measure::{Failure, SuccessRules};
use brownout_policy::scenario::{PlaceholderValues, StatementTemplate};
use brownout_proxy::io::until;
use brownout_proxy::upstream::{DatabaseClient, DatabaseError, DatabaseLogin, FetchError};

use crate::recorder::Recorder;
use crate::weights::Weighted;

pub struct Statements {
    mix: Weighted<StatementTemplate>,
    pub(crate) login: DatabaseLogin,
    /// For all threads together.
    pub(crate) connections: usize,
}

impl Statements {
    pub fn new(
        weighted: Vec<(f64, StatementTemplate)>,
        seed: u64,
        login: DatabaseLogin,
        connections: usize,
    ) -> Self {
        Self { mix: Weighted::new(weighted, seed), login, connections }
    }

    /// The wait for a connection counts as latency, as it would in a service's pool.
    pub(crate) async fn send(
        &self,
        client: &DatabaseClient,
        recorder: &Recorder,
        values: PlaceholderValues<'_>,
        due: Moment,
    ) {
        let (step, statement) = self.mix.choose(values.seq - 1);
        let open = recorder.begin(step, due);
        let execute = async {
            let arguments = statement
                .fill(values)
                .map_err(|why| FetchError::Local(format!("was not asked, since {why}")))?;
            client.execute(statement.query.as_deref(), &arguments).await
        };
        let error = match until(due + recorder.timeout, execute).await {
            Some(Ok(error)) => {
                error.filter(|error| !is_accepted(error, &recorder.criteria.successes))
            }
            unanswered => return recorder.end_unanswered(open, unanswered.and_then(Result::err)),
        };
        recorder.count_database_reply(&open, error.is_none());
        if let Some(error) = &error {
            recorder.note_trouble(&open, || error.describe());
        }
        recorder.end(open, error.map(|_| Failure::Status));
    }
}

/// A real client follows a redirect, or sends its script. The load does not, so that work was not done.
fn is_accepted(error: &DatabaseError, successes: &SuccessRules) -> bool {
    let is_listed = |rules: &SuccessRules| {
        rules.accept_numbered_error(error.number.unwrap_or(i32::MIN), error.code.as_bytes())
    };
    is_listed(successes) && !is_listed(&SuccessRules::default())
}
