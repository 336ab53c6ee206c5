//! An account's findings: one for each signature, however many runs saw it.

use brownout_model::{Finding, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::Result;
use crate::events::Happening;
use crate::store::{Connection, Tx, json};

pub(crate) const MAX_IN_A_RUN: usize = 101;

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct FiledFinding {
    /// As the last run saw it.
    #[serde(flatten)]
    pub latest: Finding,
    pub status: FindingStatus,
    pub runs_seen: u64,
    pub times_reopened: u64,
    pub first_run: String,
    pub first_seen_at: Timestamp,
    pub last_run: String,
    pub last_seen_at: Timestamp,
    pub closed_at: Option<Timestamp>,
    pub closed_by: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FindingStatus {
    Open,
    Closed,
}

impl FiledFinding {
    pub fn reopen(&mut self) {
        self.times_reopened += u64::from(self.status == FindingStatus::Closed);
        (self.status, self.closed_at, self.closed_by) = (FindingStatus::Open, None, None);
    }
}

pub(crate) async fn find(
    db: &mut Connection,
    account: &str,
    id: &str,
) -> Result<Option<FiledFinding>> {
    let body: Option<String> =
        values!("SELECT body FROM findings WHERE account = $1 AND id = $2", account, id)
            .fetch_optional(db)
            .await?;
    Ok(body.map(|body| serde_json::from_str(&body)).transpose()?)
}

impl Tx<'_> {
    /// A closed finding that is seen again is reopened.
    pub async fn file_finding(
        &mut self,
        account: &str,
        run: &str,
        finding: &Finding,
    ) -> Result<()> {
        let (latest, last_run, now) = (finding.clone(), run.to_owned(), self.now);
        let mut filed = match find(self.db(), account, &finding.id).await? {
            Some(known) => FiledFinding {
                latest,
                runs_seen: known.runs_seen + 1,
                last_run,
                last_seen_at: now,
                ..known
            },
            None => {
                self.announce(account, Happening::finding_created(finding, run)).await?;
                FiledFinding {
                    latest,
                    status: FindingStatus::Open,
                    runs_seen: 1,
                    times_reopened: 0,
                    first_run: run.into(),
                    first_seen_at: now,
                    last_run,
                    last_seen_at: now,
                    closed_at: None,
                    closed_by: None,
                }
            }
        };
        filed.reopen();
        self.save_finding(account, &filed).await
    }

    pub async fn save_finding(&mut self, account: &str, filed: &FiledFinding) -> Result<()> {
        let number = self.next_number(account).await?;
        execute!(self,
            "INSERT INTO findings (account, id, number, kind, closed_at, body) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (account, id) DO UPDATE SET closed_at = $5, body = $6",
            account, &filed.latest.id, number, filed.latest.kind.name(), filed.closed_at.map(Timestamp::ms), json(filed)?);
        Ok(())
    }
}
