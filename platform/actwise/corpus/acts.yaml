# GALAXY's 20 acts. Their names and order, and every mapping below, are model-labelled: the release
# gives only numbers. A native name that is already one of the acts needs no entry. Names match in
# any letter case; an exact name comes first, then the patterns in order; [] means unlabelled.
acts: [request, select, reqalts, affirm, not_sure, inform, impl_confirm, expl_confirm,
       notify_success, notify_failure, hi, bye, negate, repeat, welcome, thank_you, direct,
       dont_understand, propose, offer]

corpora:
  multiwoz:
    booking-inform: propose
    "*-request": request
    "*-select": select
    "*-reqmore": reqalts
    "*-inform": inform
    "*-book": notify_success
    "*-offerbooked": notify_success
    "*-nooffer": notify_failure
    "*-nobook": notify_failure
    "*-greet": hi
    "*-bye": bye
    "*-welcome": welcome
    "*-thank": thank_you
    "*-offerbook": propose
    "*-recommend": offer
  sgd:
    request_alts: reqalts
    req_more: reqalts
    affirm_intent: affirm
    select: affirm  # The user accepts an offer.
    inform_count: inform
    inform_intent: inform
    confirm: expl_confirm
    goodbye: bye
    negate_intent: negate
    offer_intent: propose
  dailydialog:
    0: []
    1: inform
    2: request
    3: direct
    4: propose
    question: request
    directive: direct
    commissive: propose
  msr-e2e:
    multiple_choice: select
    confirm_answer: affirm
    confirm_question: expl_confirm
    greeting: hi
    closing: bye
    deny: negate
    thanks: thank_you
  frames:
    moreinfo: request
    request_compare: request
    request_alts: reqalts
    switch_frame: inform
    confirm: expl_confirm
    no_result: notify_failure
    canthelp: notify_failure
    sorry: notify_failure
    greeting: hi
    goodbye: bye
    reject: negate
    you_are_welcome: welcome
    thankyou: thank_you
    suggest: propose
    hearmore: propose
  dstc:
    help: request
    reqmore: reqalts
    ack: affirm
    impl-conf: impl_confirm
    expl-conf: expl_confirm
    confirm: expl_confirm
    confirm-domain: expl_confirm
    canthelp: notify_failure
    canthelp.*: notify_failure
    hello: hi
    welcomemsg: hi
    deny: negate
    thankyou: thank_you
    restart: direct
    canthear: dont_understand
  simjoint:
    request_alts: reqalts
    confirm: expl_confirm
    greeting: hi
    good_bye: bye
    cant_understand: dont_understand
  camrest:
    nooffer: notify_failure
  star:
    custom: []
    hello: hi
    anything_else: reqalts
    out_of_scope: dont_understand
    "*bye*": bye
    "*_inform_*_ask_*": [inform, request]
    "*_ask_confirm_booking": propose
    "*_more*": reqalts
    "*_continue_searching": reqalts
    "*ask_*": request
    "*_request_optional": request
    "*_nothing_found": notify_failure
    "*_failed": notify_failure
    "*unavailable": notify_failure
    "*_not_available": notify_failure
    "*_no_venue_available": notify_failure
    "*_cannot_*": notify_failure
    "*_successful": notify_success
    "*_succeeded": notify_success
    "*confirm*": notify_success
    "*_submitted": notify_success
    "*_available": offer
    "*_search_result": offer
    "*_inform_*": inform
    "*_provide_*": inform
    "*_done": inform
  unida: {0: request, 1: select, 2: reqalts, 3: affirm, 4: not_sure, 5: inform, 6: impl_confirm,
          7: expl_confirm, 8: notify_success, 9: notify_failure, 10: hi, 11: bye, 12: negate,
          13: repeat, 14: welcome, 15: thank_you, 16: direct, 17: dont_understand, 18: propose,
          19: offer}
