# Made up: no provider sent these replies. The second is for PROMPT=long.
interactions:
- request:
    method: POST
    uri: https://api.openai.com/v1/chat/completions
    headers:
      content-type:
      - application/json
    body: '{"model": "gpt-5.4", "messages": [{"role": "system", "content": "You answer a shop''s customers in one
      sentence."}, {"role": "user", "content": "How do I get a refund for a lamp that arrived broken?"}], "max_completion_tokens":
      200}'
  response:
    status:
      code: 200
      message: OK
    headers:
      content-type:
      - application/json
    body:
      string: '{"id": "chatcmpl-made-up-refund-1", "object": "chat.completion", "created": 1797321600, "model":
        "gpt-5.4", "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content":
        "Send us a photo of the lamp, and we will refund it to your card."}}], "usage": {"prompt_tokens": 33, "completion_tokens":
        20, "total_tokens": 53}}'
- request:
    method: POST
    uri: https://api.openai.com/v1/chat/completions
    headers:
      content-type:
      - application/json
    body: '{"model": "gpt-5.4", "messages": [{"role": "system", "content": "You answer a shop''s customers in one
      sentence. Refunds take five days. Parcels leave within two days. Apologise once, and never promise a date."},
      {"role": "user", "content": "How do I get a refund for a lamp that arrived broken?"}], "max_completion_tokens":
      200}'
  response:
    status:
      code: 200
      message: OK
    headers:
      content-type:
      - application/json
    body:
      string: '{"id": "chatcmpl-made-up-refund-2", "object": "chat.completion", "created": 1797321600, "model":
        "gpt-5.4", "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content":
        "Send us a photo of the lamp, and we will refund it to your card."}}], "usage": {"prompt_tokens": 57, "completion_tokens":
        20, "total_tokens": 77}}'
version: 1
