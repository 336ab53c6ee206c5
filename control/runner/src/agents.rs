//! Lists the agents that a platform knows.

use brownout_model::Announcement;
use serde::Deserialize;
use serde_json::Value;

use crate::client::Client;
use crate::error::Error;

pub struct ListedAgent {
    pub name: String,
    pub is_connected: bool,
    /// Whether it belongs to one command, and takes no runs from anyone else.
    pub is_private: bool,
    /// What its policy allows.
    pub policy: Announcement,
}

/// Agents that have never connected have announced no policy, and are left out.
pub async fn list(client: &Client) -> Result<Vec<ListedAgent>, Error> {
    let page: Value = client.get("agents", &[]).fetch().await?;
    let items = page["items"].as_array().into_iter().flatten();
    Ok(items.filter_map(parse_agent).collect())
}

fn parse_agent(item: &Value) -> Option<ListedAgent> {
    Some(ListedAgent {
        name: item["name"].as_str()?.into(),
        is_connected: item["connected"] == true,
        is_private: item["private"] == true,
        policy: Announcement::deserialize(&item["policy"]).ok()?,
    })
}
