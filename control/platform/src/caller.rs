//! Who is making a request, and which permissions that gives them.

use brownout_model::{StartedBy, StarterKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub account: String,
    pub name: String,
    pub kind: CallerKind,
    /// The hash of the caller's token or session. A caller in this process has none.
    pub credential_hash: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallerKind {
    Token {
        can_run: bool,
        can_read: bool,
    },
    Person(Role),
    /// A command that opened the state folder itself. It has the rights of a token.
    LocalUser,
    /// A command that opened the state folder itself with `--operator`. It has the rights of an
    /// owner, but cannot confirm a run, because it is not a person.
    Operator,
    /// A browser that followed a one-time sign-in link. Such a link may end up in a log, so it has
    /// the rights of an admin but can neither confirm a run nor add a person who could.
    SignInLink,
}

/// The identity of a caller in this process, which needs no token because it can open the store.
pub enum InProcessCaller {
    /// Has the rights of a token in the local account.
    User,
    /// Has the rights of an owner in the named account, except for confirming a run.
    Operator(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Member,
    Admin,
    Owner,
}

/// What a route requires of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Permission {
    Read,
    Run,
    Member,
    Admin,
    Confirm,
    Owner,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Member => "member",
            Self::Admin => "admin",
            Self::Owner => "owner",
        }
    }

    /// An unknown name gives the role with the fewest rights.
    pub fn from_name(name: &str) -> Self {
        match name {
            "owner" => Self::Owner,
            "admin" => Self::Admin,
            _ => Self::Member,
        }
    }
}

impl Permission {
    /// Who has this permission, in words for error messages and the OpenAPI document.
    pub fn holders(self) -> &'static str {
        match self {
            Self::Read => "a person, or a token with the scope reliability:read",
            Self::Run => "a person, or a token with the scope reliability:run",
            Self::Member => "a person, signed in with a password",
            Self::Admin | Self::Confirm => "an owner or an admin, signed in with a password",
            Self::Owner => "an owner, signed in with a password",
        }
    }
}

pub(crate) fn audit_name_of_person(name: &str) -> String {
    format!("person {name}")
}

impl Caller {
    pub fn role(&self) -> Option<Role> {
        match self.kind {
            CallerKind::Person(role) => Some(role),
            CallerKind::Operator => Some(Role::Owner),
            CallerKind::SignInLink => Some(Role::Admin),
            CallerKind::Token { .. } | CallerKind::LocalUser => None,
        }
    }

    pub fn is_person(&self) -> bool {
        matches!(self.kind, CallerKind::Person(_))
    }

    pub fn require(&self, permission: Permission) -> Result<()> {
        let is_allowed = match (permission, self.kind) {
            (Permission::Read, CallerKind::Token { can_read, .. }) => can_read,
            (Permission::Run, CallerKind::Token { can_run, .. }) => can_run,
            (Permission::Read | Permission::Run, _) => true,
            (Permission::Confirm, CallerKind::Operator) => {
                return Err(Error::forbidden(
                    "the operator cannot confirm a run; that needs an owner or an admin, signed in with a password",
                ));
            }
            (Permission::Confirm, CallerKind::SignInLink) => false,
            (Permission::Member, _) => self.role().is_some(),
            (Permission::Admin | Permission::Confirm, _) => self.role() >= Some(Role::Admin),
            (Permission::Owner, _) => self.role() == Some(Role::Owner),
        };
        if !is_allowed {
            return Err(Error::forbidden(format!("this needs {}", permission.holders())));
        }
        Ok(())
    }

    /// The name by which the audit log refers to this caller.
    pub fn audit_name(&self) -> String {
        match self.kind {
            CallerKind::Token { .. } => format!("token {}", self.name),
            CallerKind::Person(_) => audit_name_of_person(&self.name),
            CallerKind::LocalUser | CallerKind::Operator | CallerKind::SignInLink => {
                self.name.clone()
            }
        }
    }

    /// The `started_by` of a run that this caller starts.
    pub fn as_started_by(&self, change: Option<String>) -> StartedBy {
        let kind = match self.kind {
            CallerKind::Token { .. } => StarterKind::Token,
            _ => StarterKind::Person,
        };
        StartedBy { kind, name: Some(self.name.clone()), change }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_caller_has_exactly_its_permissions() {
        use Permission::{Admin, Confirm, Member, Owner, Read, Run};
        let all = [Read, Run, Member, Admin, Confirm, Owner];
        let cases: [(CallerKind, &[Permission]); 8] = [
            (CallerKind::Token { can_run: false, can_read: true }, &[Read]),
            (CallerKind::Token { can_run: true, can_read: false }, &[Run]),
            (CallerKind::LocalUser, &[Read, Run]),
            (CallerKind::Person(Role::Member), &[Read, Run, Member]),
            (CallerKind::SignInLink, &[Read, Run, Member, Admin]),
            (CallerKind::Person(Role::Admin), &[Read, Run, Member, Admin, Confirm]),
            (CallerKind::Operator, &[Read, Run, Member, Admin, Owner]),
            (CallerKind::Person(Role::Owner), &all),
        ];
        for (kind, expected) in cases {
            let caller =
                Caller { account: "a".into(), name: "b".into(), kind, credential_hash: None };
            let held: Vec<_> = all.into_iter().filter(|one| caller.require(*one).is_ok()).collect();
            assert_eq!(held, expected, "{kind:?}");
        }
    }
}
