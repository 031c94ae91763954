//! What `--list` prints.

use anyhow::Result;
use warptrace_schema::TableInfo;

use crate::errors::no_such;
use crate::recipes::Recipe;
use crate::tables::catalog::tables;
use crate::terminal;

/// Describes every table and recipe, or the one of this name in full.
pub fn list(name: Option<&str>) -> Result<String> {
    let recipes = || Recipe::all().into_iter();
    let Some(name) = name else {
        let summaries = recipes().map(|recipe| vec![recipe.name.into(), recipe.summary()]);
        return Ok(tables().iter().map(|table| describe(table) + "\n").collect::<String>()
            + "Every table also has `trace`: the trace's name. Recipes:\n"
            + &terminal::aligned(summaries));
    };
    if let Some(table) = tables().iter().find(|table| table.name == name) {
        let values = table.columns.iter().filter(|column| !column.names.is_empty()).map(|column| {
            let rows = column.names.iter().map(|&(name, about)| vec![name.into(), about.into()]);
            format!("\nValues of `{}`:\n{}", column.name, terminal::aligned(rows))
        });
        return Ok(describe(table) + &values.collect::<String>());
    }
    let names = tables().iter().map(|table| table.name).chain(recipes().map(|recipe| recipe.name));
    let recipe = recipes().find(|recipe| recipe.name == name);
    Ok(recipe.ok_or_else(|| no_such("table or recipe", name, names))?.sql.into())
}

fn describe(table: &TableInfo) -> String {
    let rows = table.columns.iter().map(|column| {
        let null = if column.nullable { "?" } else { "" };
        vec![column.name.into(), format!("{}{null}", column.type_name), column.about.into()]
    });
    format!("{}: {}\n{}", table.name, table.about, terminal::aligned(rows))
}
