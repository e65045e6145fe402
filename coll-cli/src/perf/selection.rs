//! Turns the options into a list of cases, or says why they don't go together.

use coll::Algorithm;
use coll::raw::{Collective, Datatype, Operator};

use super::Options;
use super::case::Case;
use crate::failure::{Failure, REFUSED, Result};
use crate::info::list;

pub(super) fn cases(options: &Options) -> Result<Vec<Case>> {
    let collectives = collectives(&options.collectives, options.algorithm)?;
    let (datatype, operator) = (options.datatype, options.operator.unwrap_or(Operator::Sum));
    if options.operator.is_some() || collectives.iter().any(|collective| collective.reduces()) {
        check_pair(datatype, operator)?;
    }
    let series = |collective: Collective| {
        let case = Case::new(collective, datatype, operator);
        let sizes = collective.moves_data().then(|| options.sizes.counts(case.element_size()));
        sizes.unwrap_or(vec![0]).into_iter().map(move |count| Case { count, ..case })
    };
    Ok(collectives.into_iter().flat_map(series).collect())
}

fn collectives(named: &[Collective], forced: Option<Algorithm>) -> Result<Vec<Collective>> {
    let is_served = |collective: &Collective| forced.is_none_or(|it| it.serves(*collective));
    if named.is_empty() {
        return Ok(Collective::ALL.iter().copied().filter(is_served).collect());
    }
    let Some((forced, &unserved)) = forced.zip(named.iter().find(|it| !is_served(it))) else {
        return Ok(named.to_vec());
    };
    let able = list(Algorithm::ALL.iter().filter(|algorithm| algorithm.serves(unserved)));
    let message = format!("--algorithm {forced} does not run {unserved}; those that do are {able}");
    Err(Failure::new(REFUSED, message))
}

fn check_pair(datatype: Datatype, operator: Operator) -> Result<()> {
    if operator.accepts(datatype) {
        return Ok(());
    }
    let operators = list(Operator::ALL.iter().filter(|operator| operator.accepts(datatype)));
    let datatypes = list(Datatype::ALL.iter().filter(|&&datatype| operator.accepts(datatype)));
    let message = format!(
        "--op {operator} does not apply to --type {datatype}\n\
         the operators for {datatype} are {operators}\n\
         the types for {operator} are {datatypes}"
    );
    Err(Failure::new(REFUSED, message))
}
