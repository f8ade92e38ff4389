//! Walks a REST catalog's namespaces.

use std::collections::HashSet;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value as Json;
use sinter_common::Result;
use url::Url;

use super::Server;
use crate::Discovered;

impl Server {
    pub(in crate::iceberg::catalog) async fn list(
        &self,
        may_hold: &(dyn Fn(&[String]) -> bool + Sync),
    ) -> Result<Vec<Discovered>> {
        let (mut tables, mut seen, mut waiting) = (Vec::new(), HashSet::new(), vec![Vec::new()]);
        while let Some(namespace) = waiting.pop() {
            let (mut url, levels) = (self.url("namespaces"), self.levels(&namespace));
            let is_root = namespace.is_empty();
            if !is_root {
                url.set_query(Some(&format!("parent={levels}")));
                let listed = self
                    .pages(self.url(&format!("namespaces/{levels}/tables")), "identifiers", false)
                    .await?;
                tables.extend(listed.iter().filter_map(|identifier| {
                    let table = identifier["name"].as_str()?.to_owned();
                    Some(Discovered { namespace: namespace.clone(), table, version: None })
                }));
            }
            let children = self.pages(url, "namespaces", is_root).await?;
            let children = children.iter().filter_map(|child| Vec::<String>::deserialize(child).ok());
            // A server without nested namespaces may ignore `parent`.
            waiting.extend(children.filter(|child| may_hold(child) && seen.insert(child.clone())));
        }
        Ok(tables)
    }

    /// A namespace that has gone, or is closed to these credentials, lists nothing.
    async fn pages(&self, first: Url, key: &str, is_root: bool) -> Result<Vec<Json>> {
        let (mut items, mut url, mut tokens) = (Vec::new(), first.clone(), HashSet::new());
        loop {
            let mut reply = self.client.get(&url).await?;
            let is_closed = [
                StatusCode::BAD_REQUEST,
                StatusCode::FORBIDDEN,
                StatusCode::NOT_FOUND,
                StatusCode::NOT_ACCEPTABLE,
            ];
            if !is_root && is_closed.contains(&reply.status) {
                return Ok(items);
            }
            if !reply.status.is_success() || !reply.body.is_object() {
                return Err(reply.refusal("list its tables"));
            }
            items.extend(reply.body[key].as_array_mut().map(std::mem::take).unwrap_or_default());
            let token = reply.body["next-page-token"].as_str().unwrap_or_default();
            if token.is_empty() || !tokens.insert(token.to_owned()) {
                return Ok(items);
            }
            url = first.clone();
            url.query_pairs_mut().append_pair("pageToken", token);
        }
    }
}
