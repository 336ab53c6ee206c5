//! The `agents` table: each agent's token, its announced policy and its current link.

pub(crate) mod select;

use brownout_model::{Announcement, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::store::{Connection, Transaction, from_json, to_json};

/// The name of the platform's own agent, which every account shares.
pub(crate) const EXECUTOR_NAME: &str = "platform";
const MAX_ANNOUNCEMENT_BYTES: usize = 256 << 10;

#[derive(Serialize, ToSchema)]
pub(crate) struct Agent {
    #[serde(skip)]
    pub id: String,
    pub name: String,
    pub connected: bool,
    /// When it last came or went.
    pub since: Timestamp,
    /// It is the platform's own executor.
    pub shared: bool,
    /// It belongs to one `run --policy`.
    pub private: bool,
    /// What it last announced.
    pub policy: Option<Announcement>,
    /// What its own budget held when it last said.
    pub tokens: Option<i64>,
    /// The platform process that holds its link.
    #[serde(skip)]
    pub process_id: Option<String>,
}

/// The store's record that an agent is connected.
pub(crate) struct StoredLink {
    pub link_id: String,
    pub process_id: String,
}

impl Agent {
    pub fn environment(&self) -> String {
        self.policy.as_ref().map(|policy| policy.environment.clone()).unwrap_or_default()
    }

    pub fn is_production(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.production)
    }
}

pub(crate) fn id_in_account(account: &str, name: &str) -> String {
    format!("{account}/{name}")
}

/// The executor belongs to no account.
pub(crate) fn executor_id() -> String {
    id_in_account("", EXECUTOR_NAME)
}

/// The account whose records the agent's messages can change. The executor's can change those of any.
pub(crate) fn account_of(agent_id: &str) -> Option<&str> {
    agent_id.split('/').next().filter(|account| !account.is_empty())
}

/// Those that have connected before.
pub(crate) async fn disconnected_names(db: &mut Connection, account: &str) -> Result<Vec<String>> {
    let select = sql!(
        "SELECT name FROM agents
         WHERE account = $1 AND process IS NULL AND announcement IS NOT NULL ORDER BY name",
        account
    );
    select.values(db).await
}

/// The agents that the account can use, including the executor.
pub(crate) async fn list(db: &mut Connection, account: &str) -> Result<Vec<Agent>> {
    list_matching(db, account, None).await
}

pub(crate) async fn find(db: &mut Connection, account: &str, name: &str) -> Result<Option<Agent>> {
    let name = name.trim().to_ascii_lowercase();
    Ok(list_matching(db, account, Some(&name)).await?.pop())
}

async fn list_matching(
    db: &mut Connection,
    account: &str,
    name: Option<&str>,
) -> Result<Vec<Agent>> {
    type Row = (String, String, Option<String>, i64, bool, bool, Option<String>, Option<i64>);
    let rows: Vec<Row> = sql!(
        "SELECT id, name, process, changed_at, account IS NULL, is_private, announcement, tokens
         FROM agents WHERE (account = $1 OR account IS NULL) AND ($2 IS NULL OR name = $2)
         ORDER BY name",
        account,
        name
    )
    .rows(db)
    .await?;
    let mut agents = Vec::new();
    for (id, name, process_id, changed_at, shared, private, announcement, tokens) in rows {
        agents.push(Agent {
            id,
            name,
            connected: process_id.is_some(),
            since: Timestamp::from_ms(changed_at),
            shared,
            private,
            policy: announcement.map(from_json).transpose()?,
            tokens,
            process_id,
        });
    }
    Ok(agents)
}

/// The id and the name of the agent that has this token.
pub(crate) async fn get_by_token(
    db: &mut Connection,
    token_hash: &str,
) -> Result<(String, String)> {
    let select = sql!("SELECT id, name FROM agents WHERE token_hash = $1", token_hash);
    let found = select.optional_row(db).await?;
    found.ok_or_else(|| Error::unauthorized("this is not the token of an enrolled agent"))
}

pub(crate) async fn count(db: &mut Connection, account: &str) -> Result<i64> {
    sql!("SELECT COUNT(*) FROM agents WHERE account = $1", account).value(db).await
}

/// `audit_name` is the name by which the audit log refers to whoever enrolled them.
pub(crate) async fn names_enrolled_by(
    db: &mut Connection,
    account: &str,
    audit_name: &str,
) -> Result<Vec<String>> {
    sql!(
        "SELECT name FROM agents WHERE account = $1 AND made_by = $2 ORDER BY name",
        account,
        audit_name
    )
    .values(db)
    .await
}

pub(crate) async fn set_enrolled_by(
    tx: &mut Transaction,
    id: &str,
    audit_name: &str,
) -> Result<()> {
    sql!("UPDATE agents SET made_by = $2 WHERE id = $1", id, audit_name).execute(tx).await?;
    Ok(())
}

/// Returns false if the name is taken.
pub(crate) async fn insert_enrolled(
    tx: &mut Transaction,
    account: &str,
    name: &str,
    token_hash: &str,
    enrolled_by: &str,
) -> Result<bool> {
    let insert = sql!(
        "INSERT INTO agents (id, account, name, token_hash, changed_at, made_by)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        id_in_account(account, name),
        account,
        name,
        token_hash,
        tx.now,
        enrolled_by
    );
    Ok(insert.execute(tx).await? == 1)
}

pub(crate) async fn insert_executor(tx: &mut Transaction, token_hash: &str) -> Result<()> {
    sql!(
        "INSERT INTO agents (id, name, token_hash, changed_at) VALUES ($1, $2, $3, $4)",
        executor_id(),
        EXECUTOR_NAME,
        token_hash,
        tx.now
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// An embedded agent has no token. If the store already has one of this name, it is reused.
pub(crate) async fn insert_embedded(
    tx: &mut Transaction,
    account: &str,
    name: &str,
    is_private: bool,
) -> Result<()> {
    sql!(
        "INSERT INTO agents (id, account, name, is_private, changed_at)
         VALUES ($1, $2, $3, $4, 0) ON CONFLICT DO NOTHING",
        id_in_account(account, name),
        account,
        name,
        is_private
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Returns false if there is no such agent.
pub(crate) async fn delete(tx: &mut Transaction, id: &str) -> Result<bool> {
    Ok(sql!("DELETE FROM agents WHERE id = $1", id).execute(tx).await? == 1)
}

/// Forgets a disconnected embedded agent, unless it can come back for runs that are queued for it.
pub(crate) async fn delete_if_transient(tx: &mut Transaction, id: &str) -> Result<()> {
    sql!(
        "DELETE FROM agents WHERE id = $1 AND token_hash IS NULL
         AND (is_private OR id NOT IN (SELECT agent_id FROM open_runs))",
        id
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(crate) async fn set_announcement(
    tx: &mut Transaction,
    id: &str,
    announcement: &Announcement,
) -> Result<()> {
    let json = to_json(announcement)?;
    if json.len() > MAX_ANNOUNCEMENT_BYTES {
        let max_kib = MAX_ANNOUNCEMENT_BYTES >> 10;
        return Err(Error::invalid(format!("an agent announces at most {max_kib} KiB")));
    }
    let max_jobs = i64::from(announcement.max_concurrent_jobs);
    sql!("UPDATE agents SET announcement = $2, max_jobs = $3 WHERE id = $1", id, json, max_jobs)
        .execute(tx)
        .await?;
    Ok(())
}

pub(crate) async fn set_budget_tokens(tx: &mut Transaction, id: &str, tokens: u64) -> Result<()> {
    let tokens = i64::try_from(tokens).ok();
    sql!("UPDATE agents SET tokens = $2 WHERE id = $1", id, tokens).execute(tx).await?;
    Ok(())
}

/// Records that this process holds the agent's link.
pub(crate) async fn set_link(tx: &mut Transaction, id: &str, link_id: &str) -> Result<()> {
    sql!(
        "UPDATE agents SET process = $2, link = $3, changed_at = $4 WHERE id = $1",
        id,
        tx.process_id(),
        link_id,
        tx.now
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Records that the agent is disconnected, and returns what it last announced.
///
/// If another process held the link, nobody saw when it was lost. The time of the agent's last frame
/// then stands in for that moment.
pub(crate) async fn clear_link(tx: &mut Transaction, id: &str) -> Result<Option<Announcement>> {
    let update = sql!(
        "UPDATE agents SET process = NULL, link = NULL,
           changed_at = CASE WHEN process = $3 THEN $2 ELSE COALESCE(
             (SELECT MAX(f.at) FROM open_runs o JOIN frames f ON f.run = o.run WHERE o.agent_id = $1),
             changed_at) END
         WHERE id = $1 RETURNING announcement",
        id,
        tx.now,
        tx.process_id()
    );
    let announcement: Option<Option<String>> = update.optional_value(tx).await?;
    Ok(announcement.flatten().and_then(|json| from_json(json).ok()))
}

pub(crate) async fn link_of(db: &mut Connection, id: &str) -> Result<Option<StoredLink>> {
    let select = sql!("SELECT link, process FROM agents WHERE id = $1 AND process IS NOT NULL", id);
    let row = select.optional_row(db).await?;
    Ok(row.map(|(link_id, process_id)| StoredLink { link_id, process_id }))
}

pub(crate) async fn all_links(db: &mut Connection) -> Result<Vec<StoredLink>> {
    let rows = sql!("SELECT link, process FROM agents WHERE process IS NOT NULL").rows(db).await?;
    Ok(rows.into_iter().map(|(link_id, process_id)| StoredLink { link_id, process_id }).collect())
}

pub(crate) async fn id_by_link(db: &mut Connection, link_id: &str) -> Result<Option<String>> {
    sql!("SELECT id FROM agents WHERE link = $1", link_id).optional_value(db).await
}
