//! Applies `CUDA_VISIBLE_DEVICES`. Vulkan ignores it, but users and clusters grant a process its cards with it.
//!
//! Vulkan lists cards in an order of its own. CUDA numbers cards of one model by their bus ids, and so does this.

use shoal_protocol::{Adapter, NoUsableAdapter};

pub const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

pub struct Card {
    pub adapter: Adapter,
    pub is_nvidia: bool,
    /// This has a fixed width, so its order as text is that of the bus.
    pub bus_id: String,
    pub uuid: Option<u128>,
}

impl Card {
    /// CUDA accepts any prefix of a UUID, as `nvidia-smi -L` prints it.
    fn has_uuid(&self, prefix: &str) -> bool {
        self.uuid
            .is_some_and(|uuid| format!("{uuid:032x}").starts_with(&prefix.replace('-', "").to_lowercase()))
    }
}

/// Returns the cards that `list` names, in its order.
pub fn granted(cards: Vec<Card>, list: &str) -> Result<Vec<Adapter>, NoUsableAdapter> {
    let is_in_bus_order = std::env::var_os("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID");
    select(cards, list, is_in_bus_order)
}

fn select(mut cards: Vec<Card>, list: &str, is_in_bus_order: bool) -> Result<Vec<Adapter>, NoUsableAdapter> {
    // Slurm sets the variable for other makers' cards too. Without NVIDIA's, it counts those of the best kind.
    let rank = |card: &Card| if card.is_nvidia { None } else { Some(card.adapter.kind) };
    let best = cards.iter().map(rank).min();
    cards.retain(|card| Some(rank(card)) == best);
    cards.sort_by(|a, b| a.bus_id.cmp(&b.bus_id));
    // Unless it is told otherwise, CUDA puts faster models first, by a rule that it does not publish.
    let is_order_known = is_in_bus_order
        || cards.iter().all(|card| !card.is_nvidia || card.adapter.name == cards[0].adapter.name);

    let mut adapters: Vec<Adapter> = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let matches: Vec<&Card> = match (entry.parse::<usize>(), entry.strip_prefix("GPU-")) {
            (Ok(_), _) if !is_order_known => return Err(NoUsableAdapter::UnknownOrder(list.to_owned())),
            (Ok(number), _) => cards.get(number).into_iter().collect(),
            (_, Some(prefix)) => cards.iter().filter(|card| card.has_uuid(prefix)).collect(),
            _ => Vec::new(),
        };
        // As in CUDA, the list ends at the first entry that does not name one more card.
        match matches[..] {
            [card] if !adapters.contains(&card.adapter) => adapters.push(card.adapter.clone()),
            _ => break,
        }
    }
    if adapters.is_empty() { Err(NoUsableAdapter::NoneGranted(list.to_owned())) } else { Ok(adapters) }
}

#[cfg(test)]
mod tests {
    use shoal_protocol::AdapterKind::{self, *};

    use super::*;

    /// Each card has its name, its kind and its bus. Those whose name starts with "N" are NVIDIA's.
    fn indices(
        cards: &[(&str, AdapterKind, u8)],
        list: &str,
        in_bus_order: bool,
    ) -> Result<Vec<u32>, String> {
        let card = |(index, &(name, kind, bus)): (u32, &(&str, AdapterKind, u8))| Card {
            adapter: Adapter {
                index,
                name: name.to_owned(),
                kind,
                software: kind == Software,
                api: String::new(),
                driver: String::new(),
            },
            is_nvidia: name.starts_with('N'),
            bus_id: format!("0000:{bus:02x}:00.0"),
            uuid: Some(0xabcd_ef01_u128 << 96 | u128::from(bus) << 88),
        };
        let granted = select((0..).zip(cards).map(card).collect(), list, in_bus_order);
        Ok(granted.map_err(|error| error.to_string())?.iter().map(|adapter| adapter.index).collect())
    }

    #[test]
    fn numbers_count_nvidias_cards_along_the_bus_and_a_uuid_names_its_card() {
        let cards =
            [("Arc", Discrete, 1), ("N1", Discrete, 0xa1), ("N1", Discrete, 0x1b), ("llvmpipe", Software, 0)];
        for (list, expected) in [
            ("0", vec![2]),
            ("1, 0", vec![1, 2]),
            ("0,-1,1", vec![2]),
            ("1,1,0", vec![1]),
            ("GPU-ABCDEF01-a1", vec![1]),
            ("GPU-abcdef01-1b00-0000-0000-000000000000,1", vec![2, 1]),
        ] {
            assert_eq!(indices(&cards, list, false), Ok(expected), "{list}");
        }
        for list in ["", "-1", "2", "GPU-abcdef01", "GPU-abcdef01-01", "MIG-abcdef01-a1", "NoDevFiles"] {
            assert!(indices(&cards, list, false).unwrap_err().contains("names none"), "{list}");
        }
    }

    #[test]
    fn without_nvidias_cards_numbers_count_those_of_the_best_kind() {
        let cards = [("Iris", Integrated, 0), ("Radeon", Discrete, 9), ("Radeon Pro", Discrete, 3)];
        assert_eq!(indices(&cards, "1", false), Ok(vec![1]));
    }

    #[test]
    fn a_number_among_several_models_needs_the_order_of_the_bus() {
        let cards = [("N1", Discrete, 1), ("N2", Discrete, 2)];
        assert!(indices(&cards, "1", false).unwrap_err().contains("CUDA_DEVICE_ORDER=PCI_BUS_ID"));
        assert_eq!(indices(&cards, "1", true), Ok(vec![1]));
        assert_eq!(indices(&cards, "GPU-abcdef01-02", false), Ok(vec![1]));
    }
}
