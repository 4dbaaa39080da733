//! etcd, through a control plane's Talos API. A worker answers [`Error::NotSupported`].

use crate::client::only;
use crate::proto::machine as wire;
use crate::{Client, Error};

/// A member of etcd, alive or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    pub id: u64,
    /// Empty until the member has started.
    pub hostname: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
}

/// How one member sees itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdStatus {
    pub member_id: u64,
    /// `None` without quorum.
    pub leader: Option<u64>,
    pub is_learner: bool,
    pub raft_index: u64,
    pub raft_term: u64,
    pub errors: Vec<String>,
}

impl Client {
    /// The members that this node's own etcd knows. While etcd is down the node keeps trying, so set a deadline.
    pub async fn etcd_members(&self) -> Result<Vec<EtcdMember>, Error> {
        let request = wire::EtcdMemberListRequest { query_local: true };
        let reply: wire::EtcdMemberListResponse = self.unary("/machine.MachineService/EtcdMemberList", request).await?;
        let member = |wire::EtcdMember { id, hostname, peer_urls, client_urls, is_learner }| EtcdMember {
            id,
            hostname,
            peer_urls,
            client_urls,
            is_learner,
        };
        Ok(only(reply.messages)?.members.into_iter().map(member).collect())
    }

    /// The state of this node's member. While etcd is down the node keeps trying, so set a deadline.
    pub async fn etcd_status(&self) -> Result<EtcdStatus, Error> {
        let reply: wire::EtcdStatusResponse = self.unary("/machine.MachineService/EtcdStatus", ()).await?;
        let status = only(reply.messages)?.member_status.ok_or_else(|| Error::Malformed("no etcd status".into()))?;
        Ok(EtcdStatus {
            member_id: status.member_id,
            leader: Some(status.leader).filter(|leader| *leader != 0),
            is_learner: status.is_learner,
            raft_index: status.raft_index,
            raft_term: status.raft_term,
            errors: status.errors,
        })
    }

    /// Takes this node out of etcd and deletes its data. It joins again at its next boot.
    pub async fn etcd_leave(&self) -> Result<(), Error> {
        self.acknowledged("/machine.MachineService/EtcdLeaveCluster", ()).await
    }

    /// Has this node remove another, dead, member. One that is already gone is [`Error::NotFound`].
    pub async fn etcd_remove_member(&self, member_id: u64) -> Result<(), Error> {
        let request = wire::EtcdRemoveMemberByIdRequest { member_id };
        self.acknowledged("/machine.MachineService/EtcdRemoveMemberByID", request).await
    }

    /// Transfers leadership, and returns the new leader. `None` if this node was not the leader.
    pub async fn etcd_forfeit_leadership(&self) -> Result<Option<String>, Error> {
        let reply: wire::EtcdForfeitLeadershipResponse =
            self.unary("/machine.MachineService/EtcdForfeitLeadership", ()).await?;
        Ok(Some(only(reply.messages)?.member).filter(|member| !member.is_empty()))
    }
}
