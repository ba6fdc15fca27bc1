# The first release's defaults, which are part of the names of its runs. Never change them.
# Each group adds to the one before it.
pretrain: {
  format: null, encoding: "utf-8", columns.dialog: null, columns.speaker: null,
  columns.text: null, columns.acts: null, columns.state: null, columns.order: null,
  columns.split: null, columns.id: null, columns.parent: null, quotes: true, assistant: [],
  acts: null, allow_errors: 0, drop_urls: false, drop_repeats: false, reply_filters: false,
  block: [], min_turns: 2, max_turn_words: null, mask_contacts: false, tokenizer: null,
  splits: "own", valid_share: 0.05, exclude: [], deduplicate: true, bland_above: null,
  write_dropped: false, data: [], weights: [], recipe: "galaxy", preset: null, backbone: null,
  model: null, layout: null, steps: null, epochs: null, batch: null, lr: null, warmup: 0.1,
  weight_decay: 0.0, clip: 5.0, dropout: null, seed: 0, labeled_ratio: 1.0, labeled_share: null,
  loss.generation: 1.0, loss.selection: 1.0, loss.act: 10.0, loss.kl: 1.0, loss.bow: 1.0,
  loss.backward: 1.0, loss.context: 0.0, loss.choice: 0.0, loss.risk: 0.0, loss.pick: 1.0,
  loss.rewrite: 0.01, loss.entailed: 0.006, loss.contradicted: 0.004, loss.own: 1.0,
  plato.latents: 20, dialogpt.mmi: false, transfer.marking: "embeddings",
  transfer.whole_sequence: true, transfer.share_encoder: false, transfer.share_attention: false,
  knowledge.select: true, knowledge.picks: 1, knowledge.warmup_share: 0.5,
  knowledge.last_chance: 0.3, bob.warmup_share: 0.1, gate: true, pseudo_labels_after: null,
  precision: null, valid_every: null, valid_examples: null, best_by: "loss", experiment: "actwise"}
finetune: {
  task: null, db: null, gold.state: false, gold.domain: false, gold.booking: false,
  gold.history: false, scorer: "standard", recipe: "supervised", loss.act: 1.0,
  loss.inference: 1.0, loss.reconstruction: 1.0, loss.latent_kl: 0.5, best_by: "combined",
  context: null, vocabulary: null, swap_values: 0.5, jsa.supervised_share: 0.4,
  jsa.lr_share: 0.33, jsa.proposals: "greedy"}
sweep: {
  recipe: "galaxy", best_by: "act_f1", grid: ["loss.kl=0,1,5", "labeled_ratio=0.1,1"], seeds: 1,
  search: "grid", trials: 12, asha: false, concurrency: null}
