# Made up: no provider sent these replies. The second is for PROMPT=long.
interactions:
- request:
    method: POST
    uri: https://api.openai.com/v1/chat/completions
    headers:
      content-type:
      - application/json
    body: '{"model": "gpt-5.4", "messages": [{"role": "system", "content": "You answer a shop''s customers in one
      sentence."}, {"role": "user", "content": "Where is my parcel?"}], "max_completion_tokens": 200}'
  response:
    status:
      code: 200
      message: OK
    headers:
      content-type:
      - application/json
    body:
      string: '{"id": "chatcmpl-made-up-parcel-1", "object": "chat.completion", "created": 1797321600, "model":
        "gpt-5.4", "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content":
        "The link in your order email shows where it is."}}], "usage": {"prompt_tokens": 25, "completion_tokens":
        14, "total_tokens": 39}}'
- request:
    method: POST
    uri: https://api.openai.com/v1/chat/completions
    headers:
      content-type:
      - application/json
    body: '{"model": "gpt-5.4", "messages": [{"role": "system", "content": "You answer a shop''s customers in one
      sentence. Refunds take five days. Parcels leave within two days. Apologise once, and never promise a date."},
      {"role": "user", "content": "Where is my parcel?"}], "max_completion_tokens": 200}'
  response:
    status:
      code: 200
      message: OK
    headers:
      content-type:
      - application/json
    body:
      string: '{"id": "chatcmpl-made-up-parcel-2", "object": "chat.completion", "created": 1797321600, "model":
        "gpt-5.4", "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content":
        "The link in your order email shows where it is."}}], "usage": {"prompt_tokens": 49, "completion_tokens":
        14, "total_tokens": 63}}'
version: 1
