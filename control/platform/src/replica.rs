//! Being one of several processes on a store: who is alive, and who does what only one may.

use tokio::sync::watch;

use crate::Platform;
use crate::error::Result;
use crate::store::{Connection, Database, Seat};

/// On SQLite a process is always seated and always leads, since one machine has one platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Footing {
    pub is_seated: bool,
    pub would_lead: bool,
    pub leads: bool,
}

impl Platform {
    /// Returns once other replicas can tell that this one is alive.
    pub(crate) async fn take_seat(&self, database: &Database) -> Result<()> {
        let (platform, mut seat) = (self.clone(), Seat::new(database.clone()));
        seat.hold(&self.0.presence.id, false).await?;
        tokio::spawn(database.clone().listen(self.clone()));
        tokio::spawn(async move {
            loop {
                seat.rest().await;
                let before = *platform.0.footing.borrow();
                let held = seat.hold(&platform.0.presence.id, before.would_lead).await;
                platform.0.footing.send_modify(|footing| {
                    (footing.is_seated, footing.leads) = (held.is_ok(), held == Ok(true))
                });
                // Nobody could stop their faults through this replica now.
                if let Some(error) = held.err().filter(|_| before.is_seated) {
                    platform.0.links.close_all();
                    platform
                        .log(format!("error: {error}; dropping every link, which ends its faults"));
                }
            }
        });
        Ok(())
    }

    pub(crate) async fn is_alive(&self, process: &str, db: &mut Connection) -> Result<bool> {
        if self.0.has_database {
            Seat::is_taken(process, db).await
        } else {
            Ok(self.0.presence.is_alive(process))
        }
    }

    pub(crate) fn footing(&self) -> Footing {
        *self.0.footing.borrow()
    }

    /// Tells each time that this process becomes the one that leads.
    pub fn leadership(&self) -> Leadership {
        Leadership { footing: self.0.footing.subscribe(), has_led: false }
    }
}

pub struct Leadership {
    footing: watch::Receiver<Footing>,
    has_led: bool,
}

impl Leadership {
    pub fn leads(&self) -> bool {
        self.footing.borrow().leads
    }

    pub async fn gained(&mut self) {
        if std::mem::replace(&mut self.has_led, true) {
            let _ = self.footing.wait_for(|footing| !footing.leads).await;
        }
        let _ = self.footing.wait_for(|footing| footing.leads).await;
    }
}
