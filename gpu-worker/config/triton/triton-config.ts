import type { Shape } from '../../tensor/tensor.ts';

/** What a model keeps of its `config.pbtxt`. Plain data. */
export interface TritonConfig {
  /** The file as it was written. */
  readonly message: ConfigMessage;
  /** Present only for an ensemble, in an order in which they can run. */
  readonly steps?: readonly EnsembleStep[];
  /** One sentence for each setting that has no effect here. */
  readonly ignored: readonly string[];
  /** Class names by output, once their files have been read. */
  readonly labels?: Readonly<Record<string, readonly string[]>>;
}

export interface EnsembleStep {
  readonly model: string;
  /** Absent for the latest. */
  readonly version?: number;
  /** From the names of the step's model to those of the ensemble. */
  readonly inputs: Readonly<Record<string, string>>;
  readonly outputs: Readonly<Record<string, string>>;
}

/** The fields of `model-config.proto` that the code reads, under their names in the file. */
export interface ConfigMessage {
  readonly name?: string;
  readonly platform?: string;
  readonly backend?: string;
  readonly runtime?: string;
  readonly max_batch_size?: number;
  readonly input?: readonly TensorMessage[];
  readonly output?: readonly TensorMessage[];
  readonly default_model_filename?: string;
  readonly version_policy?: {
    readonly latest?: { readonly num_versions?: number };
    readonly all?: object;
    readonly specific?: { readonly versions?: readonly number[] };
  };
  readonly dynamic_batching?: {
    readonly preferred_batch_size?: readonly number[];
    readonly max_queue_delay_microseconds?: number;
    readonly default_queue_policy?: {
      readonly timeout_action?: string;
      readonly default_timeout_microseconds?: number;
      readonly allow_timeout_override?: boolean;
      readonly max_queue_size?: number;
    };
  };
  readonly sequence_batching?: object;
  readonly ensemble_scheduling?: { readonly step?: readonly StepMessage[] };
  readonly instance_group?: readonly InstanceGroupMessage[];
  readonly parameters?: Readonly<Record<string, { readonly string_value?: string }>>;
  readonly model_warmup?: readonly WarmUpMessage[];
  readonly model_operations?: { readonly op_library_filename?: readonly string[] };
  readonly model_transaction_policy?: { readonly decoupled?: boolean };
  readonly optimization?: object;
  readonly batch_input?: readonly object[];
  readonly batch_output?: readonly object[];
}

export interface TensorMessage {
  readonly name?: string;
  readonly data_type?: string;
  readonly format?: string;
  readonly dims?: Shape;
  readonly reshape?: { readonly shape?: Shape };
  readonly optional?: boolean;
  readonly label_filename?: string;
}

export interface InstanceGroupMessage {
  readonly name?: string;
  readonly kind?: string;
  readonly count?: number;
  readonly gpus?: readonly number[];
}

export interface StepMessage {
  readonly model_name?: string;
  readonly model_version?: number;
  readonly input_map?: Readonly<Record<string, string>>;
  readonly output_map?: Readonly<Record<string, string>>;
}

export interface WarmUpMessage {
  readonly name?: string;
  readonly batch_size?: number;
  readonly count?: number;
  readonly inputs?: Readonly<Record<string, WarmUpInputMessage>>;
}

export interface WarmUpInputMessage {
  readonly data_type?: string;
  readonly dims?: Shape;
  readonly zero_data?: boolean;
  readonly random_data?: boolean;
  readonly input_data_file?: string;
}
