//! Runs that start by themselves, on cron times in UTC.

use std::time::Duration;

use brownout_model::{ScenarioRef, StartedBy, Starter, Timestamp};
use brownout_policy::show_duration;
use chrono::DateTime;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::runs::Wish;
use crate::store::{Connection, Tx, json};
use crate::{Platform, accounts, agents, scenarios};

/// A fire that is noticed later than this was missed, as under a frozen or suspended process.
const GRACE: Duration = Duration::from_secs(59);
/// Enough to show a day's gaps and the one across midnight, even at one a minute.
const FIRES_CHECKED: usize = 1_500;
const MAX_MISSES_COUNTED: usize = 10_000;
const MAX_CRON_BYTES: usize = 200;

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Schedule {
    pub id: String,
    pub cron: String,
    /// It keeps to this version, whatever is stored later.
    pub scenario: ScenarioRef,
    pub agent: String,
    pub next_at: Option<Timestamp>,
    pub last_run: Option<String>,
    pub fired: u64,
    /// Fires that fell due while the last run was queued or running, or that could not start.
    pub skipped: u64,
    /// Fires that fell due while the platform was down.
    pub missed: u64,
    /// Why the last fire started no run.
    pub note: Option<String>,
    pub last_fired_at: Option<Timestamp>,
}

pub(crate) struct Timetable(Cron);

impl Timetable {
    pub fn parse(text: &str) -> Result<Self> {
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let bad = |why: &dyn std::fmt::Display| {
            Error::invalid(format!("cron: {why}; write five fields, as in \"30 4 * * mon-fri\""))
        };
        if text.len() > MAX_CRON_BYTES || !text.is_ascii() {
            return Err(bad(&format_args!("it has at most {MAX_CRON_BYTES} ASCII characters")));
        }
        parser.parse(text).map(Self).map_err(|error| bad(&error.to_string().trim_end_matches('.')))
    }

    pub fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        let next = |time: &Timestamp| {
            let next = self
                .0
                .find_next_occurrence(&DateTime::from_timestamp(time.ms() / 1_000, 0)?, false)
                .ok()?;
            Some(Timestamp::from_ms(next.timestamp_millis()))
        };
        std::iter::successors(next(&time), next)
    }

    /// The least time between two of its fires. It can take a while, so never ask while writing.
    pub fn closest(&self, now: Timestamp) -> Result<Duration> {
        let fires: Vec<_> = self
            .after(now)
            .take(FIRES_CHECKED)
            .take_while(|fire| fire.since(now).as_secs() < 9 * 366 * 86_400)
            .collect();
        let closest = fires.windows(2).map(|pair| pair[1].since(pair[0])).min();
        closest
            .or(fires.first().map(|_| Duration::MAX))
            .ok_or_else(|| Error::invalid("cron: it never fires"))
    }
}

pub(crate) async fn find(db: &mut Connection, account: &str, id: &str) -> Result<Schedule> {
    let body: Option<String> =
        values!("SELECT body FROM schedules WHERE account = $1 AND id = $2", account, id)
            .fetch_optional(db)
            .await?;
    Ok(serde_json::from_str(&body.ok_or_else(|| Error::missing("schedule", id))?)?)
}

impl Platform {
    pub(crate) async fn fire_schedules(&self) -> Result<()> {
        let due: Vec<(String, String)> = rows!(
            "SELECT account, id FROM schedules WHERE next_at <= $1 ORDER BY next_at, number",
            self.now().ms()
        )
        .fetch_all(self.reader())
        .await?;
        for (account, id) in due {
            let mut tx = self.begin().await?;
            match find(tx.db(), &account, &id).await {
                Ok(schedule) => tx.catch_up(&account, schedule).await?,
                Err(error) if error.is_refusal() => {}
                Err(error) => return Err(error),
            }
            tx.commit().await?;
        }
        Ok(())
    }
}

impl Tx<'_> {
    pub async fn save_schedule(&mut self, account: &str, schedule: &Schedule) -> Result<()> {
        let number = self.next_number(account).await?;
        execute!(
            self,
            "INSERT INTO schedules (id, account, number, scenario, version, next_at, body)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (id) DO UPDATE SET scenario = $4, version = $5, next_at = $6, body = $7",
            &schedule.id,
            account,
            number,
            &schedule.scenario.id,
            &schedule.scenario.version,
            schedule.next_at.map(Timestamp::ms),
            json(schedule)?
        );
        Ok(())
    }

    async fn catch_up(&mut self, account: &str, mut schedule: Schedule) -> Result<()> {
        let (now, timetable) = (self.now, Timetable::parse(&schedule.cron)?);
        let Some(first) = schedule.next_at.filter(|due| *due <= now) else { return Ok(()) };
        let in_time_after = (now - GRACE).max(self.platform.0.opened_at) - Duration::from_millis(1);
        let missed = std::iter::once(first)
            .chain(timetable.after(first))
            .take_while(|fire| *fire <= in_time_after);
        schedule.missed += missed.take(MAX_MISSES_COUNTED).count() as u64;
        if let Some(due) =
            timetable.after(in_time_after).next().filter(|due| (first..=now).contains(due))
        {
            match self.fire(account, &schedule, due).await {
                Ok(run) => {
                    (schedule.fired, schedule.last_run, schedule.last_fired_at, schedule.note) =
                        (schedule.fired + 1, Some(run), Some(due), None)
                }
                Err(why) if why.is_refusal() => {
                    (schedule.skipped, schedule.note) =
                        (schedule.skipped + 1, Some(why.to_string()))
                }
                Err(error) => return Err(error),
            }
        }
        schedule.next_at = timetable.after(now).next();
        self.save_schedule(account, &schedule).await
    }

    async fn fire(&mut self, account: &str, schedule: &Schedule, due: Timestamp) -> Result<String> {
        let open: i64 =
            values!("SELECT COUNT(*) FROM open_runs WHERE run = $1", &schedule.last_run)
                .fetch_one(self.db())
                .await?;
        if open > 0 {
            return Err(Error::conflict("its last run was still queued or running"));
        }
        let ScenarioRef { id, version } = &schedule.scenario;
        let scenario = scenarios::find(self.db(), account, id, Some(version))
            .await?
            .ok_or_else(|| Error::missing("scenario", id))?;
        // The plan, or the schedule, may have changed since it was checked.
        let floor = accounts::plan(self.db(), account).await?.floor(&scenario);
        if schedule.last_fired_at.is_some_and(|last| due.since(last) < floor) {
            return Err(Error::conflict(format!(
                "the plan's floor for this kind of run is {}",
                show_duration(floor)
            )));
        }
        let agent = agents::choose(self.db(), account, Some(&schedule.agent), &scenario).await?;
        let started_by =
            StartedBy { kind: Starter::Schedule, name: Some(schedule.id.clone()), change: None };
        let who = format!("schedule {}", schedule.id);
        Ok(self
            .start(Wish {
                account,
                who,
                started_by,
                agent: &agent,
                scenario: &scenario,
                with_command: false,
                replay_of: None,
                takes_faults: false,
            })
            .await?
            .id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_two_fires_are_found_wherever_they_are() {
        let closest =
            |cron| Timetable::parse(cron)?.closest("2030-01-01 00:00:30".parse().unwrap());
        for (cron, minutes) in [
            ("0 * * * *", 60),
            (" 30 4 * * Mon ", 10_080),
            ("@daily", 1_440),
            ("0,30 5 1 1 *", 30),
            ("5,55 0,23 * * *", 10),
        ] {
            assert_eq!(closest(cron), Ok(Duration::from_mins(minutes)), "{cron}");
        }
        for (cron, why) in [
            ("0 0 31 2 *", "never fires"),
            ("* * * * * *", "five fields"),
            ("61 * * * *", "five fields"),
            ("", "five fields"),
        ] {
            assert!(closest(cron).unwrap_err().to_string().contains(why), "{cron}");
        }
    }
}
