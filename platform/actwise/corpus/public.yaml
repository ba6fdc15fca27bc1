sgd:
  credit: Schema-Guided Dialogue, Rastogi et al. 2020
  license: CC BY-SA 4.0
  repository: google-research-datasets/dstc8-schema-guided-dialogue
  commit: e852981ae3
  files:
    - train/dialogues_{001..127}.json
    - dev/dialogues_{001..020}.json
    - test/dialogues_{001..034}.json
multiwoz:
  credit: MultiWOZ 2.1, Budzianowski et al. 2018 and Eric et al. 2019
  license: MIT
  repository: budzianowski/multiwoz
  commit: fe0c8e65cf
  files: [data/MultiWOZ_2.1.zip]
taskmaster:
  credit: Taskmaster 1, 3 and 4, Byrne et al.
  license: CC BY 4.0
  repository: google-research-datasets/Taskmaster
  commit: d92cb6af30
  files:
    - TM-1-2019/self-dialogs.json
    - TM-1-2019/woz-dialogs.json
    - TM-3-2020/data/data_{00..19}.json
    - TM-4-2024/data/data_{00..07}.json
simjoint:
  credit: Simulated Dialogue, Shah et al. 2018
  license: none stated
  repository: google-research-datasets/simulated-dialogue
  commit: 9c5752ffa6
  files: [sim-M/train.json, sim-M/dev.json, sim-M/test.json,
          sim-R/train.json, sim-R/dev.json, sim-R/test.json]
topical-chat:
  credit: Topical-Chat, Gopalakrishnan et al. 2019
  license: CDLA-Sharing-1.0
  repository: alexa/Topical-Chat
  commit: 7c939229cb
  files: [conversations/train.json, conversations/valid_freq.json, conversations/valid_rare.json,
          conversations/test_freq.json, conversations/test_rare.json]
