//! Stores the messages that arrive from an agent. An agent can affect only its own runs.

use brownout_model::{Frame, FromAgent, Status, ToAgent};
use either::Either;
use tokio::sync::mpsc;

use super::group_commit::GroupCommit;
use crate::agents;
use crate::error::Result;
use crate::runs::seconds::{SecondContent, SecondReport};
use crate::runs::tables::runs;
use crate::runs::{finish, manual_faults, progress};
use crate::store::{Store, Transaction};

const MESSAGES_PER_TRANSACTION: usize = 64;
const MAX_RUN_ID_BYTES: usize = 64;

/// Returns once the link has closed and every message is stored, or when the store fails.
pub(super) async fn store_messages(
    store: &Store,
    group_commit: &GroupCommit,
    agent_id: &str,
    link_id: &str,
    messages: &mut mpsc::Receiver<FromAgent>,
) -> Result<()> {
    let mut batch = Vec::new();
    while messages.recv_many(&mut batch, MESSAGES_PER_TRANSACTION).await > 0 {
        batch.retain(needs_the_store);
        let account = agents::account_of(agent_id);
        let mut messages =
            batch.drain(..).map(|message| sort_message(message, agent_id, link_id)).peekable();
        while messages.peek().is_some() {
            let seconds =
                Vec::from_iter(std::iter::from_fn(|| messages.next_if(Either::is_left)?.left()));
            if !seconds.is_empty() {
                group_commit.record(store, account, seconds).await?;
            }
            let others =
                Vec::from_iter(std::iter::from_fn(|| messages.next_if(Either::is_right)?.right()));
            if !others.is_empty() {
                store_together(store.begin_within(account).await?, agent_id, link_id, others)
                    .await?;
            }
        }
    }
    Ok(())
}

/// Tells the reports of one second from all other messages.
fn sort_message(
    message: FromAgent,
    agent_id: &str,
    link_id: &str,
) -> Either<SecondReport, FromAgent> {
    let (run_id, content) = match message {
        FromAgent::Frame { run, frame: Frame::Load(second) } => {
            (run, SecondContent::Figures(second))
        }
        FromAgent::Tallies { run, at_ms, tallies } => {
            (run, SecondContent::Tallies { at_ms, tallies })
        }
        other => return Either::Right(other),
    };
    Either::Left(SecondReport {
        agent_id: agent_id.into(),
        link_id: link_id.into(),
        run_id,
        content,
    })
}

async fn store_together(
    mut tx: Transaction,
    agent_id: &str,
    link_id: &str,
    messages: Vec<FromAgent>,
) -> Result<()> {
    for message in messages {
        if let Some(reply) = handle_message(&mut tx, agent_id, message).await? {
            tx.send_to_agent_on_commit(link_id, reply);
        }
    }
    tx.commit().await
}

fn needs_the_store(message: &FromAgent) -> bool {
    match message {
        FromAgent::Hello(_) | FromAgent::Bucket { .. } => true,
        _ => message.run().is_some_and(|run_id| run_id.len() <= MAX_RUN_ID_BYTES),
    }
}

/// Returns the reply, if the message has one.
async fn handle_message(
    tx: &mut Transaction,
    agent_id: &str,
    message: FromAgent,
) -> Result<Option<ToAgent>> {
    match message {
        FromAgent::Hello(announcement) => {
            agents::set_announcement(tx, agent_id, &announcement).await?;
        }
        FromAgent::Bucket { tokens } => agents::set_budget_tokens(tx, agent_id, tokens).await?,
        message => return handle_run_message(tx, agent_id, message).await,
    }
    Ok(None)
}

async fn handle_run_message(
    tx: &mut Transaction,
    agent_id: &str,
    message: FromAgent,
) -> Result<Option<ToAgent>> {
    let run_id = message.run().unwrap_or_default().to_owned();
    let stored = runs::find(tx, &run_id).await?.filter(|stored| stored.agent_id == agent_id);
    if let FromAgent::Frame { frame: Frame::Finished { run: report }, .. } = message {
        if let Some(stored) = stored {
            finish::record_final_report(tx, stored, *report).await?;
        }
        return Ok(Some(ToAgent::Stored { run: run_id }));
    }
    // The agent must stop a run that is not running here, such as one whose account was deleted.
    let Some(stored) = stored.filter(|stored| stored.run.status == Status::Running) else {
        return Ok(Some(ToAgent::Cancel { run: run_id }));
    };
    match message {
        FromAgent::BudgetWanted { .. } => return progress::grant_budget(tx, &stored).await,
        FromAgent::Frame { frame, .. } => progress::record_frame(tx, stored, &frame).await?,
        FromAgent::FaultAdded { order, addition, .. } => {
            manual_faults::record_agent_reply(tx, stored, order, addition).await?;
        }
        FromAgent::Hello(_)
        | FromAgent::Heartbeat
        | FromAgent::Bucket { .. }
        | FromAgent::Tallies { .. }
        | FromAgent::Trouble { .. } => {}
    }
    Ok(None)
}
