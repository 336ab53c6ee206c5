//! Who is asking, and what that allows.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use brownout_model::{StartedBy, Starter, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::accounts::{self, LOCAL_ACCOUNT};
use crate::error::{Error, Result};
use crate::store::Tx;
use crate::{Platform, lock, secret};

pub(crate) const SESSION_LIFE: Duration = Duration::from_secs(12 * 3_600);
const MAX_FAILED_SIGN_INS: u32 = 10;
const SIGN_IN_PAUSE: Duration = Duration::from_secs(15 * 60);
const MAX_WATCHED_NAMES: usize = 100_000;

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub account: String,
    pub name: String,
    pub rank: Rank,
    /// The hash of the bearer secret, if there is one.
    pub credential: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rank {
    Token {
        can_run: bool,
        can_read: bool,
    },
    Person(Role),
    /// Opened the state folder itself, with a token's rights.
    LocalUser,
    /// The same, with an owner's. It is no person, and so confirms nothing.
    Operator,
    /// Followed a one-time link, which a log may hold. It has an admin's rights, and so can make
    /// nobody who could confirm a run. It confirms none itself.
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Member,
    Admin,
    Owner,
}

/// What a route asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Read,
    Run,
    Member,
    Admin,
    Confirm,
    Owner,
}

/// Failures since the last success, and when the first of them was.
#[derive(Default)]
pub(crate) struct SignIns(Mutex<HashMap<(String, String), (u32, Timestamp)>>);

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Member => "member",
            Self::Admin => "admin",
            Self::Owner => "owner",
        }
    }

    pub fn named(name: &str) -> Self {
        [Self::Owner, Self::Admin]
            .into_iter()
            .find(|role| role.name() == name)
            .unwrap_or(Self::Member)
    }
}

impl Need {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Read => "a person, or a token with the scope reliability:read",
            Self::Run => "a person, or a token with the scope reliability:run",
            Self::Member => "a person, signed in with a password",
            Self::Admin | Self::Confirm => "an owner or an admin, signed in with a password",
            Self::Owner => "an owner, signed in with a password",
        }
    }
}

pub(crate) fn person_in_audit(name: &str) -> String {
    format!("person {name}")
}

impl Caller {
    pub fn role(&self) -> Option<Role> {
        match self.rank {
            Rank::Person(role) => Some(role),
            Rank::Operator => Some(Role::Owner),
            Rank::Link => Some(Role::Admin),
            Rank::Token { .. } | Rank::LocalUser => None,
        }
    }

    pub fn require(&self, need: Need) -> Result<()> {
        let is_allowed = match (need, self.rank) {
            (Need::Read, Rank::Token { can_read, .. }) => can_read,
            (Need::Run, Rank::Token { can_run, .. }) => can_run,
            (Need::Read | Need::Run, _) => true,
            (Need::Confirm, Rank::Operator) => {
                return Err(Error::forbidden(
                    "the operator cannot confirm a run; that needs an owner or an admin, signed in with a password",
                ));
            }
            (Need::Confirm, Rank::Link) => false,
            (Need::Member, _) => self.role().is_some(),
            (Need::Admin | Need::Confirm, _) => self.role() >= Some(Role::Admin),
            (Need::Owner, _) => self.role() == Some(Role::Owner),
        };
        if is_allowed {
            Ok(())
        } else {
            Err(Error::forbidden(format!("this needs {}", need.describe())))
        }
    }

    /// As the audit log has it.
    pub fn who(&self) -> String {
        match self.rank {
            Rank::Token { .. } => format!("token {}", self.name),
            Rank::Person(_) => person_in_audit(&self.name),
            Rank::LocalUser | Rank::Operator | Rank::Link => self.name.clone(),
        }
    }

    pub fn starts(&self, change: Option<String>) -> StartedBy {
        let kind =
            if matches!(self.rank, Rank::Token { .. }) { Starter::Token } else { Starter::Person };
        StartedBy { kind, name: Some(self.name.clone()), change }
    }
}

impl Tx<'_> {
    /// A person may be removed between the start of their request and its write. A token made then would outlive them.
    pub async fn ensure_still_signed_in(&mut self, caller: &Caller) -> Result<()> {
        if !matches!(caller.rank, Rank::Person(_)) {
            return Ok(());
        }
        let sessions: i64 =
            values!("SELECT COUNT(*) FROM sessions WHERE hash = $1", &caller.credential)
                .fetch_one(self.db())
                .await?;
        if sessions == 0 {
            return Err(Error::unauthorized("the session has ended"));
        }
        Ok(())
    }
}

impl Platform {
    /// By the hash of a token or a session.
    pub(crate) async fn recognise(&self, hash: String) -> Result<Caller> {
        let found: Option<(String, String, Option<String>, bool, bool)> = rows!(
            "SELECT account, name, NULL, can_run, can_read FROM tokens WHERE hash = $1
             UNION ALL
             SELECT p.account, p.name, p.role, FALSE, FALSE FROM sessions s
             JOIN people p ON p.account = s.account AND p.name = s.person WHERE s.hash = $1
             AND s.expires_at > $2
             UNION ALL
             SELECT account, 'sign-in link', 'link', FALSE, FALSE FROM link_sessions WHERE hash = $1
             AND expires_at > $2",
            &hash,
            self.now().ms()
        )
        .fetch_optional(self.reader())
        .await?;
        let (account, name, role, can_run, can_read) = found.ok_or_else(|| {
            Error::unauthorized("the token is not known here, or was revoked, or has expired")
        })?;
        let rank = match role.as_deref() {
            None => Rank::Token { can_run, can_read },
            Some("link") => Rank::Link,
            Some(role) => Rank::Person(Role::named(role)),
        };
        Ok(Caller { account, name, rank, credential: Some(hash) })
    }

    /// Opens a session that is known by `session_hash`, and says when it expires.
    pub(crate) async fn sign_in(
        &self,
        account: &str,
        person: &str,
        password: String,
        session_hash: &str,
    ) -> Result<Timestamp> {
        let key = (accounts::name(account)?, accounts::name(person)?);
        // Two at a time, so that many at once get hardly any more tries.
        static TURNS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);
        let _turn = TURNS.acquire().await.map_err(Error::broken)?;
        self.0.sign_ins.ensure_open(&key, self.now())?;
        let hash: Option<String> = values!(
            "SELECT password_hash FROM people WHERE account = $1 AND name = $2",
            &key.0,
            &key.1
        )
        .fetch_optional(self.reader())
        .await?;
        let wrong = || {
            Error::unauthorized(format!(
                "the name or the password is wrong for the account `{}`",
                key.0
            ))
        };
        if !secret::verify_password(password, hash.clone()).await? {
            self.0.sign_ins.fail(key.clone(), hash.is_some(), self.now());
            return Err(wrong());
        }
        lock(&self.0.sign_ins.0).remove(&key);
        let mut tx = self.begin().await?;
        let expires_at = tx.now + SESSION_LIFE;
        // The password may have been changed while it was checked.
        let added = execute!(tx,
            "INSERT INTO sessions (hash, account, person, expires_at)
             SELECT $1, account, name, $2 FROM people WHERE account = $3 AND name = $4 AND password_hash = $5",
            session_hash, expires_at.ms(), &key.0, &key.1, hash);
        tx.commit().await?;
        (added == 1).then_some(expires_at).ok_or_else(wrong)
    }

    pub(crate) async fn sign_out(&self, session_hash: Option<&str>) -> Result<()> {
        let mut tx = self.begin().await?;
        execute!(tx, "DELETE FROM sessions WHERE hash = $1", session_hash);
        execute!(tx, "DELETE FROM link_sessions WHERE hash = $1", session_hash);
        tx.commit().await
    }

    /// Makes sure that the file holds a token of the local account. One that was revoked is replaced.
    pub async fn ensure_local_token(&self, file: &std::path::Path) -> Result<()> {
        let mut tx = self.begin().await?;
        let hash = secret::digest(std::fs::read_to_string(file).unwrap_or_default().trim());
        let known: i64 =
            values!("SELECT COUNT(*) FROM tokens WHERE hash = $1", hash).fetch_one(tx.db()).await?;
        if known == 0 {
            let token = secret::bearer("token")?;
            execute!(
                tx,
                "INSERT INTO tokens (account, name, hash, can_run, can_read, created_at)
                 VALUES ($1, 'first', $2, TRUE, TRUE, $3)
                 ON CONFLICT (account, name) DO UPDATE SET hash = $2, created_at = $3, made_by = NULL",
                LOCAL_ACCOUNT,
                secret::digest(&token),
                tx.now.ms()
            );
            crate::write_private(file, &format!("{token}\n")).map_err(|error| {
                Error::broken(format!("cannot write {}: {error}", file.display()))
            })?;
        }
        tx.commit().await
    }
}

impl SignIns {
    fn ensure_open(&self, key: &(String, String), now: Timestamp) -> Result<()> {
        match lock(&self.0).get(key).map(|(failures, since)| (*failures, *since + SIGN_IN_PAUSE)) {
            Some((MAX_FAILED_SIGN_INS.., until)) if now < until => {
                Err(Error::too_many(format!("too many failed sign-ins; try again after {until}")))
            }
            _ => Ok(()),
        }
    }

    /// Names that do not exist count too, or a lock would tell which do. A flood of them locks nobody out.
    fn fail(&self, key: (String, String), exists: bool, now: Timestamp) {
        let mut all = lock(&self.0);
        if all.len() >= MAX_WATCHED_NAMES
            || all.get(&key).is_some_and(|(_, since)| now >= *since + SIGN_IN_PAUSE)
        {
            all.retain(|_, (_, since)| now < *since + SIGN_IN_PAUSE);
        }
        if exists || all.len() < MAX_WATCHED_NAMES {
            all.entry(key).or_insert((0, now)).0 += 1;
        }
    }
}
