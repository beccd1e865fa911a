//! Loans: a host asks a standby to run one of its tasks. A loan expires unless it is renewed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use uuid::Uuid;

use super::Cluster;
use crate::coordinator::Loan;
use crate::objects::{now, read_all, write_all};

#[derive(Serialize, Deserialize)]
struct Stored {
    task: u32,
    until: i64,
}

fn folder(borrower: Uuid) -> String {
    format!("loans/{borrower}")
}

fn path(lender: Uuid, loan: &Loan) -> String {
    format!("{}/{}-{lender}.json", folder(loan.to), loan.task)
}

impl Cluster {
    pub(crate) fn renew_loans(&self, lender: Uuid, loans: &BTreeSet<Loan>, until: i64) -> Result<()> {
        write_all(&self.own, loans.iter().map(|loan| (path(lender, loan), Stored { task: loan.task, until })))
    }

    pub(crate) fn end_loan(&self, lender: Uuid, loan: &Loan) -> Result<()> {
        self.own.delete(&path(lender, loan))
    }

    /// The tasks that are on loan to a host. Also deletes the expired loans that killed hosts have left.
    pub(crate) fn borrowed_by(&self, borrower: Uuid) -> Result<BTreeSet<u32>> {
        let all = read_all::<Stored>(&self.own, &folder(borrower))?;
        let (live, expired): (Vec<_>, Vec<_>) = all.into_iter().partition(|(_, loan)| loan.until > now());
        expired.iter().try_for_each(|(path, _)| self.own.delete(path))?;
        Ok(live.into_iter().map(|(_, loan)| loan.task).collect())
    }
}
