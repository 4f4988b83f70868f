//! serde_json: a shop's orders are written out, parsed, edited and written out again, page by page.
//!
//! The heap sees bursts: a tree of many small blocks is built, and later dropped whole.

use alloc::{format, string::String, vec::Vec};

use serde_json::{Value, json};

use crate::{Workload, digest::Digest, random::Random};

pub(crate) const WORKLOAD: Workload = Workload {
    name: "serde_json",
    run,
    expected: 0x3a6a_d6fc_9f67_fb08,
};

const SEED: u64 = 1;
const PAGES: u32 = 2;
const ORDERS_PER_PAGE: u32 = 300;

struct Order {
    id: u32,
    customer: String,
    city: String,
    items: Vec<Item>,
    note: String,
    status: &'static str,
}

struct Item {
    cents: u32,
    count: u32,
    title: String,
}

impl Order {
    fn new(id: u32, random: &mut Random) -> Self {
        let items = (0..=random.below(5)).map(|_| Item {
            cents: 50 + random.below(20_000),
            count: 1 + random.below(4),
            title: random.words(5),
        });
        Self {
            id,
            items: items.collect(),
            customer: random.word(),
            city: random.word(),
            note: random.words(30),
            status: random.pick(&["open", "paid", "paid", "shipped", "cancelled"]),
        }
    }

    /// Keys are in alphabetical order, here and after `edit`, so the output is the same whether or
    /// not some other crate in the build turns on serde_json's `preserve_order`.
    fn to_json(&self) -> Value {
        let item =
            |item: &Item| json!({"cents": item.cents, "count": item.count, "title": item.title});
        json!({
            "customer": {"city": self.city, "name": self.customer},
            "id": self.id,
            "items": self.items.iter().map(item).collect::<Value>(),
            "note": format!("\"{}\"\n", self.note),
            "status": self.status,
        })
    }
}

fn run() -> u64 {
    let mut random = Random(SEED);
    let mut digest = Digest::new();
    for page in 0..PAGES {
        let text = generate(page, &mut random);
        let mut document: Value = serde_json::from_str(&text).expect("the page is JSON");
        edit(&mut document).expect("the page has the shape that it was given");
        digest.line(serde_json::to_string(&document).expect("a value serialises"));
    }
    digest.finish()
}

fn orders(page: u32, random: &mut Random) -> impl Iterator<Item = Order> {
    (0..ORDERS_PER_PAGE).map(move |n| Order::new(page * ORDERS_PER_PAGE + n, random))
}

fn generate(page: u32, random: &mut Random) -> String {
    let orders = orders(page, random).map(|order| order.to_json()).collect();
    let mut document = json!({"orders": null, "page": page});
    document["orders"] = orders;
    format!("{document:#}")
}

/// Drops the cancelled orders. The others lose their note, and gain an address and a total.
fn edit(document: &mut Value) -> Option<()> {
    let orders = document["orders"].as_array_mut()?;
    orders.retain(|order| order["status"] != "cancelled");
    for order in orders {
        let mut total = 0;
        for item in order["items"].as_array()? {
            total += item["cents"].as_u64()? * item["count"].as_u64()?;
        }
        let customer = &mut order["customer"];
        let (name, city) = (customer["name"].as_str()?, customer["city"].as_str()?);
        customer["reply_to"] = format!("{name}@{city}.example").into();
        order.as_object_mut()?.retain(|key, _| key != "note");
        order["total"] = total.into();
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited_text(order: Order) -> String {
        let Order {
            id,
            customer,
            city,
            items,
            status,
            ..
        } = order;
        let total: u32 = items.iter().map(|item| item.cents * item.count).sum();
        let items = items.iter().map(
            |Item {
                 cents,
                 count,
                 title,
             }| { format!(r#"{{"cents":{cents},"count":{count},"title":"{title}"}}"#) },
        );
        let items = items.collect::<Vec<_>>().join(",");
        let customer = format!(
            r#"{{"city":"{city}","name":"{customer}","reply_to":"{customer}@{city}.example"}}"#
        );
        format!(
            r#"{{"customer":{customer},"id":{id},"items":[{items}],"status":"{status}","total":{total}}}"#
        )
    }

    #[test]
    fn the_known_answer_follows_from_the_orders_without_serde_json() {
        let mut random = Random(SEED);
        let mut digest = Digest::new();
        for page in 0..PAGES {
            let kept = orders(page, &mut random).filter(|order| order.status != "cancelled");
            let kept = kept.map(edited_text).collect::<Vec<_>>().join(",");
            digest.line(format_args!(r#"{{"orders":[{kept}],"page":{page}}}"#));
        }
        assert_eq!(digest.finish(), WORKLOAD.expected);
    }
}
